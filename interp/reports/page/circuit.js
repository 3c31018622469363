// Draws one circuit, with the embedding at the bottom and the logits at the top.

const NODE = { width: 50, height: 22 };

// Returns the path of a bent edge, which stops short of its target, and that of its arrowhead.
function arrow([x1, y1], [x2, y2], bend, thickness) {
  const control = [(x1 + x2) / 2 + bend, (y1 + y2) / 2];
  const at = (t) => [0, 1].map((i) => (1 - t) ** 2 * [x1, y1][i] + 2 * t * (1 - t) * control[i] + t ** 2 * [x2, y2][i]);
  const size = 5 + thickness;
  let t = 1;
  while (t > 0 && Math.abs(at(t)[0] - x2) < NODE.width / 2 + 1 && Math.abs(at(t)[1] - y2) < NODE.height / 2 + 1) t -= 0.004;
  const tip = at(t);
  while (t > 0 && Math.hypot(at(t)[0] - tip[0], at(t)[1] - tip[1]) < size) t -= 0.004;
  const base = at(t);
  const side = [0.6 * (tip[1] - base[1]), 0.6 * (base[0] - tip[0])];
  return {
    shaft: `M${x1},${y1}Q${x1 + t * (control[0] - x1)},${y1 + t * (control[1] - y1)} ${base}`,
    head: `M${tip}L${base[0] + side[0]},${base[1] + side[1]}L${base[0] - side[0]},${base[1] - side[1]}Z`,
  };
}

// `places` and each edge's `bend` come from charts/routes.py, and hold for every step.
function circuitChart({ places: shares, width, edges, colour, heads, chosen, choose }) {
  const top = Math.max(...Object.values(shares).map(([, level]) => level));
  const rise = top > 7 ? 40 : 56;
  const height = rise * top + 28;
  const places = Object.fromEntries(
    Object.entries(shares).map(([name, [share, level]]) => [name, [width * share, height - 14 - rise * level]]));
  const chart = element("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Circuit" });

  const drawn = edges.map((edge) => {
    const [, target, part] = edge.receiver.match(/^(.*?)(?:\.([qkv]))?$/);
    const thickness = 1 + 5 * Math.min(1, Math.abs(edge.effect));
    const { shaft, head } = arrow(places[edge.sender], places[target], edge.bend * width, thickness);
    const isChosen = [edge.sender, target].includes(chosen);
    const shade = edge.effect < 0 ? PALE_INK : colour;
    return element("g", { class: `edge ${isChosen ? "chosen" : ""}` },
      element("title", {}, `${edge.sender} → ${edge.receiver}, on ${edge.pairs} pairs: ${figure(edge.effect)}`),
      ...(isChosen ? [element("path", { d: shaft, class: "glow", "stroke-width": thickness + 7 })] : []),
      element("path", { d: shaft, class: `shaft ${part ?? ""}`, stroke: shade, "stroke-width": thickness }),
      element("path", { d: head, class: "arrowhead", fill: shade }));
  });
  chart.append(...drawn.sort((a, b) => a.classList.contains("chosen") - b.classList.contains("chosen")));
  for (const [name, [x, y]] of Object.entries(places)) {
    const box = element("rect", { x: x - NODE.width / 2, y: y - NODE.height / 2, ...NODE, rx: 6 });
    const label = element("text", { x, y: y + 4, "text-anchor": "middle" }, name);
    const state = `${heads.includes(name) ? "head" : ""} ${name === chosen ? "chosen" : ""}`;
    const node = chart.appendChild(element("g", { class: `node ${state}` }, box, label));
    if (heads.includes(name)) node.addEventListener("click", () => choose(name));
  }
  return chart;
}
