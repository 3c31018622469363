for (const viewer of document.querySelectorAll(".interp-attention:not([data-started])")) {
  viewer.dataset.started = "yes";
  const frames = JSON.parse(viewer.querySelector("script").textContent);
  const slider = viewer.querySelector("input");
  const show = (index) => {
    const { step, ...properties } = frames[index];
    drawWithCircuitsVis(viewer.querySelector(".interp-drawing"), "AttentionHeads", properties);
    if (!slider) return;
    slider.value = index;
    viewer.querySelector("output").textContent = "step " + step.toLocaleString("en");
  };
  slider?.addEventListener("input", () => show(slider.value));
  show(frames.length - 1);
}
