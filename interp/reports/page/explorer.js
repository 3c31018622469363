// An explorer's state is a step, a head and an input. The address holds it, as in #step=256&head=1.0.

// Users' names are keys here, so no object may inherit one, such as `constructor`.
const withoutPrototype = (_, value) =>
  value && typeof value === "object" && !Array.isArray(value) ? Object.setPrototypeOf(value, null) : value;

function startExplorer(root) {
  const part = (selector) => root.querySelector(selector);
  const data = JSON.parse(part("script").textContent, withoutPrototype);
  const { steps } = data;
  const heads = data.headNames;
  const [slider, inputs] = [part("input"), part("select")];
  const state = { step: steps.at(-1), head: heads[0], input: Math.min(1, data.inputs.length - 1) };

  function change(changes) {
    Object.assign(state, changes);
    const run = root.dataset.chapter === firstChapter ? {} : { run: root.dataset.chapter };
    history.replaceState(null, "", `#${new URLSearchParams({ ...run, ...state })}`);
    draw();
  }

  // Says whether the address names a view of this explorer.
  function readAddress() {
    const asked = new URLSearchParams(location.hash.slice(1));
    if ((asked.get("run") ?? firstChapter) !== root.dataset.chapter) return false;
    const step = Number(asked.get("step") ?? state.step);
    state.step = steps.reduce((a, b) => (Math.abs(b - step) < Math.abs(a - step) ? b : a));
    if (heads.includes(asked.get("head"))) state.head = asked.get("head");
    if (asked.has("input") && data.inputs[Number(asked.get("input"))]) state.input = Number(asked.get("input"));
    return asked.has("step") || asked.has("head");
  }

  const chart = (title, lines, more) =>
    lineChart({ title, lines, steps, palette: data.palette, now: state.step, width: 480, height: 110, choose: (step) => change({ step }), ...more });
  const linesOf = (rows, nameOf, valueOf) => {
    const lines = Object.create(null);
    for (const row of rows) (lines[nameOf(row)] ??= []).push([row.step, valueOf(row)]);
    return lines;
  };

  function drawHeads() {
    const hadFocus = part(".heads").contains(document.activeElement);
    const words = ["role", "verdict"].filter((column) => data.rows.some((row) => row[column]));
    const titles = ["head", ...words, ...data.measures].map((name) => element("th", {}, name));
    const rows = data.rows.filter((row) => row.step === state.step).map((row) => {
      const style = `border-color: ${data.colours[row.head]}`;
      const button = element("button", { style, "aria-pressed": row.head === state.head }, row.head);
      button.addEventListener("click", () => change({ head: row.head }));
      const numbers = data.measures.map((name) => {
        const shade = `background: rgb(0 114 178 / ${0.35 * Math.min(1, Math.max(0, row[name] ?? 0))})`;
        return element("td", { style: shade, title: row[name] ?? "undefined: there is no gap" }, figure(row[name]));
      });
      return element("tr", {}, element("td", {}, button), ...words.map((name) => element("td", {}, row[name] ?? "")), ...numbers);
    });
    part(".heads").replaceChildren(element("tr", {}, ...titles), ...rows);
    if (hadFocus) part(".heads [aria-pressed=true]").focus();
  }

  function drawHistory() {
    const own = data.rows.filter((row) => row.head === state.head);
    const effects = Object.fromEntries(data.measures.map((name) => [name, own.map((row) => [row.step, row[name]])]));
    const charts = data.measures.length ? [chart("Effects", effects, { range: [0, 1], looks: data.looks })] : [];
    for (const circuit of ["qk", "ov"]) {
      const rows = data.fingerprints.filter((row) => row.head === state.head && row.circuit === circuit);
      const band = Math.max(...rows.map((row) => row.null ?? 0));
      const lines = linesOf(rows, (row) => row.feature, (row) => row.rho);
      if (!rows.length) continue;
      const name = circuit === "qk" ? "QK fingerprint" : `OV fingerprint to class ${rows[0].class}`;
      charts.push(chart(`${name}, ρ (grey: chance)`, lines, { range: [-1, 1], band }));
    }
    part(".history").replaceChildren(...charts);
  }

  function drawAttention() {
    const { frames } = data.inputs[state.input];
    const frame = frames.find((one) => one.step === state.step);
    inputs.selectedIndex = state.input;
    part(".said").textContent = frame?.said ? `The model says ${frame.said}; the answer is ${frame.answer}.` : "";
    if (!frame)
      return part(".interp-drawing").replaceChildren(`Attention is kept at steps ${frames.map((one) => one.step).join(", ")}.`);
    const attention = frame.attention[frame.attentionHeadNames.indexOf(state.head)];
    const { tokens, maskUpperTri } = frame;
    drawWithCircuitsVis(part(".interp-drawing"), "AttentionPattern", { tokens, attention, maskUpperTri, positiveColor: data.colours[state.head] });
  }

  function drawTimeline() {
    const { metric, lines, range } = data.curves;
    const hasMixture = Object.keys(data.mixture).length > 0;
    const size = { width: root.clientWidth, height: hasMixture ? 70 : 100 };
    const charts = Object.keys(lines).length ? [chart(metric, lines, { range, ...size, windows: data.windows })] : [];
    if (hasMixture) charts.push(chart("mixture of algorithms", data.mixture, { range: [0, 1], ...size }));
    part(".curves").replaceChildren(...charts);
  }

  function draw() {
    slider.value = steps.indexOf(state.step);
    slider.setAttribute("aria-valuetext", (part("output").textContent = `step ${stepName(state.step)}`));
    for (const name of root.querySelectorAll("span.chosen")) name.textContent = state.head;
    drawTimeline();
    const edges = data.circuit.edges.filter((edge) => edge.step === state.step);
    part(".circuit").replaceChildren(
      circuitChart({ ...data.circuit, edges, colours: data.colours, chosen: state.head, choose: (head) => change({ head }) }));
    drawHeads();
    drawHistory();
    if (data.inputs.length) drawAttention();
  }

  slider.addEventListener("input", () => change({ step: steps[slider.value] }));
  inputs.addEventListener("input", () => change({ input: inputs.selectedIndex }));
  for (const button of root.querySelectorAll("button[data-step]"))
    button.addEventListener("click", () => change({ step: Number(button.dataset.step) }));
  addEventListener("resize", draw);
  for (const event of ["hashchange", "load"])
    addEventListener(event, () => {
      const isAskedFor = readAddress();
      draw();
      if (isAskedFor) root.scrollIntoView();
    });
}

const explorers = document.querySelectorAll(".explorer");
const firstChapter = explorers[0].dataset.chapter;
explorers.forEach(startExplorer);
