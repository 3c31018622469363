// The explorer's two kinds of drawing. Users' text goes in only as text nodes.

const SVG_TAGS = new Set(["svg", "g", "path", "line", "rect", "circle", "text", "title"]);

function element(tag, attributes = {}, ...children) {
  const made = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const figure = (value) => (value == null ? "n/a" : value.toFixed(2).replace(/^-(0\.00)$/, "$1"));
const stepName = (step) => step.toLocaleString("en");

// Where a step lies between 0 and 1, when the checkpoints are evenly spaced as on the slider.
function along(steps, step) {
  if (steps.length < 2) return 0.5;
  const next = Math.max(1, steps.findIndex((one) => one >= step));
  return (next - 1 + (step - steps[next - 1]) / (steps[next] - steps[next - 1])) / (steps.length - 1);
}

// `lines` maps each name to its [step, value] points. A null value breaks its line.
// `looks` may give a line its own colour and dashes.
// `windows` lists stretches of steps to shade, each with its name and colour.
function lineChart({ title, lines, steps, now, range, band, windows = [], width, height, palette, looks = Object.create(null), choose }) {
  const values = Object.values(lines).flatMap((points) => points.map(([, value]) => value ?? 0));
  const [low, high] = [Math.min(...range, ...values), Math.max(...range, ...values)];
  const [left, right, top, bottom] = [36, width - 12, 6, height - 18];
  const x = (step) => left + (right - left) * along(steps, step);
  const y = (value) => bottom - ((bottom - top) * (value - low)) / (high - low || 1);
  const chart = element("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title });
  const add = (...parts) => chart.appendChild(element(...parts));

  if (band) add("rect", { x: left, width: right - left, y: y(band), height: y(-band) - y(band), class: "band" });
  for (const value of [0, ...[low, high].filter((end) => Math.abs(y(end) - y(0)) > 11)]) {
    add("line", { x1: left, x2: right, y1: y(value), y2: y(value), class: "grid" });
    add("text", { x: left - 4, y: y(value) + 4, "text-anchor": "end" }, String(+value.toFixed(1)));
  }
  const every = Math.ceil((steps.length * 60) / width);
  for (const step of steps.filter((_, index) => (steps.length - 1 - index) % every === 0))
    add("text", { x: Math.min(x(step), width - 18), y: height - 3, "text-anchor": "middle" }, stepName(step));
  if (steps.length > 1) add("line", { x1: x(now), x2: x(now), y1: top, y2: bottom, class: "now" });

  const key = element("p", { class: "key" }, element("b", {}, title));
  for (const { name, start, end, fill } of windows) {
    const [from, to] = [start, end].map((step) => x(Math.min(Math.max(step, steps[0]), steps.at(-1))));
    if (from === to) continue;
    chart.prepend(element("rect", { x: from, width: to - from, y: top, height: bottom - top, fill, class: "window" }));
    key.append(element("span", { style: `border-color: ${fill}`, class: "window" }, name));
  }
  Object.entries(lines).forEach(([name, points], index) => {
    const { colour = palette[index % palette.length], style = "" } = looks[name] ?? {};
    const moves = points.map(([step, value], i) =>
      value == null ? "" : `${points[i - 1]?.[1] == null ? "M" : "L"}${x(step)},${y(value)}h0`);
    add("path", { d: moves.join(""), stroke: colour, class: `line ${steps.length > 1 ? style : "lone"}` });
    key.append(element("span", { style: `border-color: ${colour}`, class: style }, name));
  });

  // A strip over each checkpoint gives its values on hovering, and goes there on a click.
  const strip = (right - left) / Math.max(1, steps.length - 1);
  for (const step of steps) {
    const readings = Object.entries(lines).map(([name, points]) => {
      const nearest = points.reduce((a, b) => (Math.abs(b[0] - step) < Math.abs(a[0] - step) ? b : a));
      return `${name}: ${figure(nearest[1])}${nearest[0] === step ? "" : ` (at ${stepName(nearest[0])})`}`;
    });
    const hint = element("title", {}, [`step ${stepName(step)}`, ...readings].join("\n"));
    const place = { x: x(step) - strip / 2, width: strip, y: top, height: bottom - top, class: "strip" };
    add("rect", place, hint).addEventListener("click", () => choose(step));
  }
  return element("div", {}, key, chart);
}

// `places` and each edge's `bend` come from charts/routes.py, and hold for every step.
function circuitChart({ places: shares, width, edges, kinds, colours, chosen, choose }) {
  const top = Math.max(...Object.values(shares).map(([, level]) => level));
  const gap = top > 7 ? 34 : 58;
  const height = gap * top + 30;
  const places = Object.fromEntries(
    Object.entries(shares).map(([name, [share, level]]) => [name, [width * share, height - 15 - gap * level]]));
  const chart = element("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Circuit" });

  for (const edge of edges) {
    const [, target, part] = edge.receiver.match(/^(.*?)(?:\.([qkv]))?$/);
    const [[x1, y1], [x2, y2]] = [places[edge.sender], places[target]];
    const hint = `${edge.sender} → ${edge.receiver}, on ${edge.pairs} pairs: ${figure(edge.effect)}`;
    const look = {
      d: `M${x1},${y1}Q${(x1 + x2) / 2 + edge.bend * width},${(y1 + y2) / 2} ${x2},${y2}`,
      stroke: kinds[edge.pairs],
      "stroke-width": 1 + 6 * Math.min(1, Math.abs(edge.effect)),
      class: `edge ${part ?? ""} ${edge.effect < 0 ? "negative" : ""}`,
    };
    chart.append(element("path", look, element("title", {}, hint)));
  }
  for (const [name, [x, y]] of Object.entries(places)) {
    const box = element("rect", { x: x - 24, y: y - 11, width: 48, height: 22, rx: 6, stroke: colours[name] ?? "#8a8a8a" });
    const label = element("text", { x, y: y + 4, "text-anchor": "middle" }, name);
    const state = name === chosen ? "chosen" : name in colours ? "head" : "";
    const node = chart.appendChild(element("g", { class: `node ${state}` }, box, label));
    if (name in colours) node.addEventListener("click", () => choose(name));
  }
  const names = Object.entries(kinds).map(([kind, colour]) => element("span", { style: `border-color: ${colour}` }, `${kind} pairs`));
  return element("div", {}, element("p", { class: "key" }, ...names), chart);
}
