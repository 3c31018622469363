// A study's cells, each with a labelled curve for every seed. A click on a cell or a seed shows
// that seed, and the address holds it, as in #cell=2&seed=7. Cells are counted from 0.

const LABEL_HEIGHT = 14;
const LABELS_IN_A_COLUMN = 32;
const LABEL_WIDTH = 72;

// Evenly spaced steps, from 0 to at least the last step of these runs' curves.
function ticksFor(seeds) {
  const last = Math.max(1, ...seeds.flatMap(({ curves }) => Object.values(curves.lines).map((points) => points.at(-1)[0])));
  const unit = 10 ** Math.floor(Math.log10(last / 5));
  const stride = Math.max(1, [1, 2, 2.5, 5, 10].map((times) => times * unit).find((one) => Number.isInteger(one) && 6 * one >= last) ?? 1);
  return Array.from({ length: Math.ceil(last / stride) + 1 }, (_, index) => index * stride);
}

// Moves labels, which are given from the top down, until they are apart and within the chart.
function spread(heights, bottom) {
  const placed = [];
  for (const height of heights) placed.push(Math.max(height, (placed.at(-1) ?? -Infinity) + LABEL_HEIGHT));
  return placed.map((height, index) => Math.min(height, bottom - LABEL_HEIGHT * (placed.length - 1 - index)));
}

function cellChart(allSeeds, width, palette, choose) {
  const pointsOf = ({ curves }) => curves.lines[curves.goal];
  const seeds = allSeeds.filter(pointsOf).sort((a, b) => pointsOf(b).at(-1)[1] - pointsOf(a).at(-1)[1]);
  if (!seeds.length) return "";
  const { metric, goal, range } = seeds[0].curves;
  const title = `${goal} ${metric}, by training step`;
  // Very many labels stand in several columns, but never take more than half of the width.
  const columns = Math.min(Math.ceil(seeds.length / LABELS_IN_A_COLUMN), Math.max(1, Math.floor(width / 2 / LABEL_WIDTH)));
  const height = Math.max(170, LABEL_HEIGHT * Math.ceil(seeds.length / columns) + 25);
  // An intervention's shading has its full strength only where every seed has it.
  const all = seeds.flatMap(({ curves }) => curves.windows.map((one) => JSON.stringify(one)));
  const windows = [...new Set(all)].map((one) => ({ ...JSON.parse(one), opacity: (0.35 * all.filter((other) => other === one).length) / seeds.length }));
  const margin = 16 + LABEL_WIDTH * columns;
  const { chart, add, x, y, path, right, bottom } = axes({ title, lines: seeds.map(pointsOf), steps: ticksFor(seeds), range, windows, width, height, margin });
  for (let column = 0; column < columns; column++) {
    const own = seeds.filter((_, index) => index % columns === column);
    const heights = spread(own.map((seed) => y(pointsOf(seed).at(-1)[1])), bottom);
    own.forEach((seed, index) => {
      const [step, value] = pointsOf(seed).at(-1);
      const [d, across] = [path(pointsOf(seed)), right + 16 + LABEL_WIDTH * column];
      const style = `color: ${palette[allSeeds.indexOf(seed) % palette.length]}`;
      const curve = add("g", { class: "seed", style, "data-seed": seed.seed },
        element("title", {}, `seed ${seed.seed} ends at ${figure(value)}`),
        element("path", { d, class: "reach" }),
        element("path", { d, class: "line" }),
        element("path", { d: `M${x(step)},${y(value)}H${right}L${right + 14},${heights[index]}`, class: "leader" }),
        element("text", { x: across, y: heights[index] + 4 }, `seed ${seed.seed}`));
      curve.addEventListener("click", () => choose(seed.seed));
    });
  }
  return element("div", {}, element("p", { class: "key" }, element("b", {}, title), ...windowKeys(windows)), chart);
}

function startSeeds(root) {
  const part = (selector) => root.querySelector(selector);
  const { cells, palette } = dataOf(root);
  const boxes = [...root.querySelectorAll(".cell")];
  const first = Math.max(0, cells.findIndex((cell) => cell.seeds.length));
  const state = { cell: first, seed: cells[first].seeds[0]?.seed };
  const find = (cell, seed) => cells[cell]?.seeds.find((one) => String(one.seed) === String(seed));

  const record = followAddress(root, ["cell", "seed"], (asked) => {
    if (asked.size) {
      const cell = Number(asked.get("cell") ?? first);
      const seed = asked.get("seed") ? find(cell, asked.get("seed")) : cells[cell]?.seeds[0];
      // A cell in which no seed has finished is shown without one.
      const exists = asked.get("seed") ? seed : cells[cell];
      if (exists) Object.assign(state, { cell, seed: seed?.seed });
      part(".notice").textContent = exists ? "" : "The address names a cell or a seed that this report doesn't have.";
    }
    drawCells();
  });

  function choose(cell, seed) {
    record(Object.assign(state, { cell, seed: seed ?? "" }));
    part(".notice").textContent = "";
    drawChosen();
    part(".shown").scrollIntoView({ block: "nearest" });
  }

  function drawCells() {
    boxes.forEach((box, cell) =>
      box.querySelector(".curves").replaceChildren(cellChart(cells[cell].seeds, box.clientWidth, palette, (seed) => choose(cell, seed))));
    drawChosen();
  }

  function drawChosen() {
    boxes.forEach((box, cell) => {
      for (const one of box.querySelectorAll("[data-seed]")) {
        const isChosen = cell === state.cell && one.dataset.seed === String(state.seed);
        if (one.tagName === "BUTTON") one.setAttribute("aria-pressed", isChosen);
        else if (one.classList.toggle("chosen", isChosen)) one.parentNode.append(one);
      }
    });
    for (const button of root.querySelectorAll("button[data-cell]"))
      button.setAttribute("aria-pressed", Number(button.dataset.cell) === state.cell);
    // On a narrow screen the seed is shown under its own cell, and not beside all of them.
    const isNarrow = getComputedStyle(part(".panes")).display !== "grid";
    (isNarrow ? boxes[state.cell] : part(".panes")).append(part(".shown"));

    const seed = find(state.cell, state.seed);
    part(".shown h3").textContent = seed ? `Seed ${seed.seed} of ${cells[state.cell].name}` : cells[state.cell].name;
    const said = seed ? seed.story : ["No seed of this cell has finished."];
    part(".shown .story").replaceChildren(...said.map((sentence) => element("p", {}, sentence)));
    part(".shown .more").hidden = !seed;
    part(".shown code").textContent = seed?.command ?? "";
    const size = { width: part(".shown .curves").clientWidth, height: 170 };
    part(".shown .curves").replaceChildren(seed ? trainingChart(seed.curves, { steps: ticksFor([seed]), ...size }) : "");
  }

  boxes.forEach((box, cell) => {
    for (const label of box.querySelectorAll("tbody td:first-child")) {
      const seed = find(cell, label.textContent.replaceAll(",", ""))?.seed;
      if (seed === undefined) continue;
      label.replaceChildren(element("button", { "data-seed": seed }, String(seed)));
      label.firstChild.addEventListener("click", () => choose(cell, seed));
    }
  });
  for (const button of root.querySelectorAll("button[data-cell]"))
    button.addEventListener("click", () => {
      const cell = Number(button.dataset.cell);
      boxes[cell].querySelector("details").open = true;
      boxes[cell].scrollIntoView();
      choose(cell, cells[cell].seeds[0]?.seed);
    });
  addEventListener("resize", drawCells);
}

document.querySelectorAll(".seeds").forEach(startSeeds);
