// An explorer shows a step, a head, an input, and the edges above a threshold. The address holds
// all four, as in #step=256&head=1.0.

const DIRECTIONS = ["denoise", "noise"];
const pairsName = (kind) => (kind === "pairs" ? "pairs" : `${kind} pairs`);

function startExplorer(root) {
  const part = (selector) => root.querySelector(selector);
  const data = dataOf(root);
  const { steps, colours, headNames: heads } = data;
  const [slider, inputs, threshold] = [".timeline input", "select", ".threshold input"].map(part);
  const rowsAt = (step) => data.rows.filter((row) => row.step === step);
  const effectOf = (row, kind, direction) => row.effects?.[kind]?.[direction];
  const importance = (row) => Math.max(row.cost ?? 0, ...data.kinds.map((kind) => effectOf(row, kind, "noise") ?? 0));
  const opening = {
    step: steps.at(-1),
    head: rowsAt(steps.at(-1)).reduce((a, b) => (importance(b) > importance(a) ? b : a)).head,
    input: Math.max(0, Math.min(1, data.inputs.length - 1)),
    edges: data.circuit.opening,
  };
  const state = { ...opening };

  const record = followAddress(root, Object.keys(state), (asked) => {
    if (asked.size) part(".notice").textContent = readAddress(asked).join(" ");
    draw();
  });

  function change(changes) {
    record(Object.assign(state, changes));
    part(".notice").textContent = "";
    draw();
    if (changes.head && data.inputs.length) part(".attention").scrollIntoView({ block: "nearest" });
  }

  // Takes the view from the address, and returns a sentence for each part that it can't show.
  function readAddress(asked) {
    Object.assign(state, opening);
    const problems = [];
    if (asked.has("step")) {
      const written = asked.get("step").trim();
      const digits = written.replace(/[,_ ]/g, "");
      const step = data.namedSteps[written] ?? (/^\d+$/.test(digits) ? Number(digits) : null);
      if (step === null) problems.push(`“${written}” is not a step of this run, so this is the last, step ${stepName(state.step)}.`);
      else state.step = nearest(steps, (one) => one - step);
      if (step !== null && step !== state.step)
        problems.push(`This report has no checkpoint at step ${stepName(step)}, so this is the nearest, step ${stepName(state.step)}.`);
    }
    if (heads.includes(asked.get("head"))) state.head = asked.get("head");
    else if (asked.has("head")) problems.push(`This report has no head “${asked.get("head")}”, so this is head ${state.head}.`);
    if (/^\d+$/.test(asked.get("input")) && data.inputs[asked.get("input")]) state.input = Number(asked.get("input"));
    if (asked.get("edges") && Number(asked.get("edges")) >= data.circuit.least) state.edges = Math.min(Number(asked.get("edges")), threshold.max);
    return problems;
  }

  const overTraining = () => ({ steps, now: state.step, choose: (step) => change({ step }) });
  // The kinds of pairs that have a gap at this step. The others have no effects to show.
  const kindsWithGap = () => data.kinds.filter((kind) => rowsAt(state.step).some((row) => effectOf(row, kind, "noise") != null));

  function drawTimeline() {
    const hasMixture = Object.keys(data.mixture).length > 0;
    const more = { ...overTraining(), width: root.clientWidth, height: hasMixture ? 64 : 90 };
    const charts = Object.keys(data.curves.lines).length ? [trainingChart(data.curves, more)] : [];
    const lookOf = (name) => ({ colour: colours.algorithms[name] });
    if (hasMixture) charts.push(lineChart({ title: "mixture of algorithms", lines: data.mixture, lookOf, range: [0, 1], ...more }));
    part(".curves").replaceChildren(...charts);
    slider.value = steps.indexOf(state.step);
    part(".timeline output").textContent = `step ${stepName(state.step)}`;
    slider.setAttribute("aria-valuetext", `step ${stepName(state.step)}`);
    for (const button of root.querySelectorAll("button[data-step]"))
      button.setAttribute("aria-pressed", Number(button.dataset.step) === state.step);
    root.style.setProperty("--pinned", `${part(".timeline").offsetHeight}px`);
  }

  function drawCircuits() {
    const here = data.circuit.edges.filter((edge) => edge.step === state.step);
    const panels = data.kinds.map((kind) => {
      const own = here.filter((edge) => edge.pairs === kind);
      const edges = own.filter((edge) => Math.abs(edge.effect) >= state.edges);
      const colour = colours.kinds[kind];
      const title = element("p", { class: "key" }, keyEntry(pairsName(kind), { colour, thickness: 5 }));
      if (own.length) {
        title.append(element("span", { class: "count" }, `${edges.length} of ${own.length} edges`));
        const chart = circuitChart({ ...data.circuit, edges, colour, heads, chosen: state.head, choose: (head) => change({ head }) });
        return element("div", {}, title, chart);
      }
      let why = `No edge has an effect on the ${pairsName(kind)} at this step.`;
      if (!kindsWithGap().includes(kind)) why = `The ${pairsName(kind)} have no gap at this step: ${data.noGap}.`;
      else if (!data.searched.includes(state.step)) why = `Circuits were searched for only at steps ${data.searched.map(stepName).join("; ")}.`;
      return element("div", {}, title, element("p", { class: "empty" }, why));
    });
    part(".circuit").replaceChildren(...panels);
    part(".circuit").style.setProperty("--panel", `${0.66 * data.circuit.width}px`);
    threshold.value = state.edges;
    part(".threshold output").textContent = figure(state.edges);
  }

  function drawHeads() {
    const hadFocus = part(".heads").contains(document.activeElement);
    const rows = rowsAt(state.step);
    const kinds = kindsWithGap();
    const words = ["role", "verdict"].filter((column) => rows.some((row) => row[column]));
    const plain = ["head", ...words, ...(data.cost ? [data.cost] : [])];
    const titles = [
      element("tr", {}, ...plain.map((name) => element("th", { rowspan: 2 }, name)),
        ...kinds.map((kind) => element("th", { colspan: 2, class: "kind", style: `border-color: ${colours.kinds[kind]}` }, pairsName(kind)))),
      element("tr", {}, ...kinds.flatMap(() => DIRECTIONS.map((name) => element("th", {}, name)))),
    ];
    const number = (title, value, colour) => {
      const style = `background: color-mix(in srgb, ${colour} ${45 * Math.min(1, Math.max(0, value ?? 0))}%, white)`;
      return element("td", { style, title: value ?? "", "data-title": title }, figure(value));
    };
    const lines = rows.map((row) => {
      const button = element("button", { "aria-pressed": row.head === state.head }, row.head);
      button.addEventListener("click", () => change({ head: row.head }));
      return element("tr", {},
        element("td", { "data-title": "head" }, button),
        ...words.map((name) => element("td", { "data-title": name }, row[name] ?? "none")),
        ...(data.cost ? [number(data.cost, row.cost, colours.cost)] : []),
        ...kinds.flatMap((kind) => DIRECTIONS.map((way) => number(`${kind} ${way}`, effectOf(row, kind, way), colours.kinds[kind]))));
    });
    part(".heads").replaceChildren(element("thead", {}, ...titles), element("tbody", {}, ...lines));
    fitTable(part(".heads").parentNode);
    if (hadFocus) part(".heads [aria-pressed=true]").focus({ preventScroll: true });
  }

  function drawHistory() {
    const own = data.rows.filter((row) => row.head === state.head);
    const size = { ...overTraining(), width: 340, height: 120 };
    const [lines, looks] = [Object.create(null), Object.create(null)];
    const follow = (name, look, valueOf) => {
      lines[name] = own.map((row) => [row.step, valueOf(row)]);
      looks[name] = look;
    };
    if (data.cost) follow(data.cost, { colour: colours.cost }, (row) => row.cost);
    for (const kind of data.kinds)
      for (const way of DIRECTIONS)
        follow(`${kind} ${way}`, { colour: colours.kinds[kind], dashes: way === "denoise" ? "4 4" : "" }, (row) => effectOf(row, kind, way));
    const charts = Object.keys(lines).length ? [lineChart({ title: "Effects", lines, lookOf: (name) => looks[name], range: [0, 1], ...size })] : [];
    for (const circuit of ["qk", "ov"]) {
      const rows = data.fingerprints.filter((row) => row.head === state.head && row.circuit === circuit);
      if (!rows.length) continue;
      const features = Object.create(null);
      for (const row of rows) (features[row.feature] ??= []).push([row.step, row.rho]);
      const title = circuit === "qk" ? "QK fingerprint" : `OV fingerprint, for the answer ${rows[0].class}`;
      const band = Math.max(...rows.map((row) => row.null ?? 0));
      charts.push(lineChart({ title, lines: features, lookOf: (name) => ({ colour: colours.features[name] }), range: [-1, 1], band, ...size }));
    }
    part(".history").replaceChildren(...charts);
  }

  let drawnAttention = "";
  function drawAttention() {
    const wanted = [state.step, state.head, state.input, root.clientWidth].join();
    if (wanted === drawnAttention) return;
    drawnAttention = wanted;
    const { frames } = data.inputs[state.input];
    const frame = frames.find((one) => one.step === state.step);
    inputs.selectedIndex = state.input;
    part(".said").textContent = frame?.said ? `The model answers ${frame.said}. The right answer is ${frame.answer}.` : "";
    if (!frame)
      return part(".interp-drawing").replaceChildren(`This report has attention only at steps ${frames.map((one) => stepName(one.step)).join("; ")}.`);
    const attention = frame.attention[frame.attentionHeadNames.indexOf(state.head)];
    const { tokens, maskUpperTri } = frame;
    drawWithCircuitsVis(part(".interp-drawing"), "AttentionPattern", { tokens, attention, maskUpperTri, positiveColor: colours.attention });
  }

  function draw() {
    for (const name of root.querySelectorAll("span.chosen")) name.textContent = state.head;
    drawTimeline();
    drawCircuits();
    drawHeads();
    drawHistory();
    if (data.inputs.length) drawAttention();
  }

  slider.addEventListener("input", () => change({ step: steps[slider.value] }));
  inputs.addEventListener("input", () => change({ input: inputs.selectedIndex }));
  threshold.addEventListener("input", () => change({ edges: Number(threshold.value) }));
  for (const button of root.querySelectorAll("button[data-step]"))
    button.addEventListener("click", () => change({ step: Number(button.dataset.step) }));
  // A browser takes a control that lies under the pinned timeline to be in view, and leaves it there.
  part(".panes").addEventListener("focusin", ({ target }) => {
    const hidden = part(".timeline").offsetHeight + 8 - target.getBoundingClientRect().top;
    if (hidden > 0 && target.matches(":focus-visible")) scrollBy(0, -hidden);
  });
  addEventListener("resize", () => root.clientWidth && draw());
}

document.querySelectorAll(".explorer").forEach(startExplorer);
