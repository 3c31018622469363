// What every report does: keep its view in the address, fit its tables, and print in full.

// Users' names are keys in a block's data, so no object may inherit one, such as `constructor`.
const dataOf = (block) =>
  JSON.parse(block.querySelector("script").textContent, (_, value) =>
    value && typeof value === "object" && !Array.isArray(value) ? Object.setPrototypeOf(value, null) : value);

const address = () => new URLSearchParams(location.hash.slice(1));

// The sidebar's links carry the present view, so that following one loses nothing.
function updateLinks() {
  for (const link of document.querySelectorAll("nav a")) {
    const target = address();
    target.set("section", link.dataset.section);
    link.href = `#${target}`;
  }
}

// Makes the address follow one block's view, and the view follow the address. `show` is given the
// address if that is about this block. The returned function records a view that the reader chose.
function followAddress(block, keys, show) {
  const isFirst = block === document.querySelector(`.${block.className}`);
  const chapter = block.dataset.chapter;
  const read = () => {
    const asked = address();
    const isMeant = keys.some((key) => asked.has(key)) && (asked.has("run") ? asked.get("run") === chapter : isFirst);
    show(isMeant ? asked : new URLSearchParams());
    if (isMeant && !asked.has("section")) block.scrollIntoView();
  };
  addEventListener("hashchange", read);
  addEventListener("load", read);
  return (view) => {
    history.replaceState(null, "", `#${new URLSearchParams(isFirst ? view : { run: chapter, ...view })}`);
    updateLinks();
  };
}

// A table that is too wide for the screen shows each row as a card, in which every cell is labelled.
function fitTable(holder) {
  holder.classList.remove("cards");
  if (holder.scrollWidth <= holder.clientWidth + 1) return;
  const titles = [...holder.querySelectorAll("thead th")].map((title) => title.textContent);
  for (const cell of holder.querySelectorAll("tbody td")) cell.dataset.title ??= titles[cell.cellIndex];
  holder.classList.add("cards");
}
const fitTables = () => document.querySelectorAll(".scrolls").forEach(fitTable);

// This runs once every block has drawn itself, since that moves the sections.
function startPage() {
  const goToSection = () => {
    updateLinks();
    document.getElementById(address().get("section"))?.scrollIntoView();
  };
  for (const event of ["load", "resize"]) addEventListener(event, fitTables);
  for (const event of ["load", "hashchange"]) addEventListener(event, goToSection);
  addEventListener("toggle", ({ target }) => target.querySelectorAll(".scrolls").forEach(fitTable), true);
  for (const link of document.querySelectorAll("nav a"))
    link.addEventListener("click", () => document.getElementById(link.dataset.section).scrollIntoView());
  for (const link of document.querySelectorAll("a.picture")) link.href = link.closest("figure").querySelector("img").src;

  let closed = [];
  addEventListener("beforeprint", () => {
    closed = [...closed, ...document.querySelectorAll("details:not([open])")];
    for (const details of closed) details.open = true;
  });
  addEventListener("afterprint", () => closed.splice(0).forEach((details) => (details.open = false)));
}
