// Line charts over training. Users' text goes in only as text nodes.

const SVG_TAGS = new Set(["svg", "g", "path", "line", "rect", "text", "title"]);
const INK = "#1c1c1c";
const PALE_INK = "#8a8a8a";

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
const nearest = (items, distance) => items.reduce((a, b) => (Math.abs(distance(b)) < Math.abs(distance(a)) ? b : a));

// Where a step lies between 0 and 1, when `steps` are evenly spaced as on the slider.
function along(steps, step) {
  if (steps.length < 2) return 0.5;
  const next = Math.max(1, steps.findIndex((one) => one >= step));
  return (next - 1 + (step - steps[next - 1]) / (steps[next] - steps[next - 1])) / (steps.length - 1);
}

// Draws the axes for these `lines`, each a list of [step, value] points, and shades the `windows`.
// Returns the chart, its scales, and `path`, which traces a line. A null value breaks its line.
function axes({ title, lines, steps, range, windows = [], width, height, margin = 12 }) {
  const values = lines.flatMap((points) => points.map(([, value]) => value ?? 0));
  const low = values.reduce((a, b) => Math.min(a, b), range[0]);
  const high = values.reduce((a, b) => Math.max(a, b), range[1]);
  const [left, right, top, bottom] = [36, width - margin, 7, height - 18];
  const x = (step) => left + (right - left) * along(steps, step);
  const y = (value) => bottom - ((bottom - top) * (value - low)) / (high - low || 1);
  const chart = element("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title });
  const add = (...parts) => chart.appendChild(element(...parts));

  for (const { start, end, fill, opacity = 0.35 } of windows) {
    const [from, to] = [start, end].map((step) => x(Math.min(Math.max(step, steps[0]), steps.at(-1))));
    if (from < to) add("rect", { x: from, width: to - from, y: top, height: bottom - top, fill, opacity, class: "window" });
  }
  const middle = height > 140 && low === 0 ? [high / 2] : [];
  for (const value of [0, ...middle, ...[low, high].filter((end) => Math.abs(y(end) - y(0)) > 11)]) {
    add("line", { x1: left, x2: right, y1: y(value), y2: y(value), class: "grid" });
    add("text", { x: left - 4, y: y(value) + 4, "text-anchor": "end" }, String(+value.toPrecision(2)));
  }
  const every = Math.ceil((steps.length * 52) / width);
  for (const step of steps.filter((_, index) => (steps.length - 1 - index) % every === 0))
    add("text", { x: Math.min(x(step), width - 18), y: height - 3, "text-anchor": "middle" }, stepName(step));

  const path = (points) =>
    points.map(([step, value], i) => (value == null ? "" : `${points[i - 1]?.[1] == null ? "M" : "L"}${x(step)},${y(value)}h0`)).join("");
  return { chart, add, x, y, path, left, right, top, bottom };
}

const stroke = ({ colour, dashes = "", thickness = 2 }) =>
  ({ stroke: colour, "stroke-dasharray": dashes, "stroke-width": thickness, class: "line" });

function keyEntry(name, look, hint = "") {
  const sample = element("svg", { viewBox: "0 0 22 8" }, element("path", { d: "M1,4H21", ...stroke(look) }));
  return element("span", { title: hint }, sample, name);
}

function windowKeys(windows) {
  const fills = new Map(windows.map(({ name, fill }) => [name, fill]));
  return [...fills].map(([name, fill]) => element("span", { style: `border-color: ${fill}`, class: "window" }, name));
}

// `lines` maps each name to its points, and `lookOf` gives a name's colour and dashes.
// With `choose`, a line marks the step `now`, and a click goes to the nearest of `steps`.
function lineChart({ title, lines, lookOf, steps, now, band, windows = [], meanings, choose, ...size }) {
  const { chart, add, x, y, path, left, right, top, bottom } = axes({ title, lines: Object.values(lines), steps, windows, ...size });
  const key = element("p", { class: "key" }, element("b", {}, title));
  if (band) chart.prepend(element("rect", { x: left, width: right - left, y: y(band), height: y(-band) - y(band), class: "band" }));
  for (const [name, points] of Object.entries(lines)) {
    add("path", { d: path(points), ...stroke(steps.length > 1 ? lookOf(name) : { ...lookOf(name), thickness: 8 }) });
    key.append(keyEntry(name, lookOf(name), meanings?.[name]));
  }
  key.append(...windowKeys(windows.filter(({ start, end }) => start < steps.at(-1) && end > steps[0])));
  if (!choose) return element("div", {}, key, chart);

  if (steps.length > 1) add("line", { x1: x(now), x2: x(now), y1: top, y2: bottom, class: "now" });
  // A strip over each checkpoint gives its values on hovering, and goes there on a click.
  const strip = (right - left) / Math.max(1, steps.length - 1);
  for (const step of steps) {
    const readings = Object.entries(lines).map(([name, points]) => {
      const [at, value] = nearest(points, ([one]) => one - step);
      return `${name}: ${figure(value)}${at === step ? "" : ` (at ${stepName(at)})`}`;
    });
    const hint = element("title", {}, [`step ${stepName(step)}`, ...readings].join("\n"));
    const place = { x: x(step) - strip / 2, width: strip, y: top, height: bottom - top, class: "strip" };
    add("rect", place, hint).addEventListener("click", () => choose(step));
  }
  return element("div", {}, key, chart);
}

// A run's curves, as reports/timeline.py gives them. Colours are kept for the circuits, so the
// split that tests the rule is black, and the others are grey with different dashes.
function trainingChart({ metric, lines, goal, range, windows, meanings }, more) {
  const others = Object.keys(lines).filter((name) => name !== goal);
  const dashes = ["", "6 4", "1 4", "8 4 1 4", "12 4"];
  const lookOf = (name) =>
    name === goal ? { colour: INK, thickness: 2.5 } : { colour: PALE_INK, thickness: 1.5, dashes: dashes[others.indexOf(name) % dashes.length] };
  return lineChart({ title: metric, lines, lookOf, range, windows, meanings, ...more });
}
