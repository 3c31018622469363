for (const viewer of document.querySelectorAll(".interp-attention:not([data-started])")) {
  viewer.dataset.started = "yes";
  const frames = JSON.parse(viewer.querySelector("script").textContent);
  const slider = viewer.querySelector("input");
  const show = (index) => {
    // circuitsvis draws into an element once, so each frame gets a new one.
    const target = document.createElement("div");
    target.id = "attention-" + Math.random().toString(36).slice(2);
    viewer.querySelector(".drawing").replaceChildren(target);
    const { step, ...properties } = frames[index];
    CircuitsVis.render(target.id, CircuitsVis.AttentionHeads, properties);
    if (!slider) return;
    slider.value = index;
    viewer.querySelector("output").textContent = "step " + step.toLocaleString("en");
  };
  slider?.addEventListener("input", () => show(slider.value));
  show(frames.length - 1);
}
