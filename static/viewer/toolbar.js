import { listenWhileConnected } from "./dom.js";

/** Makes the form of templates/toolbar.html work. Several viewers may share one, and each may call this. */
export function connectToolbar(form) {
  if (form.dataset.connected) return;
  form.dataset.connected = "true";
  form.addEventListener("input", () => showLegend(form));
  showLegend(form);
  listenWhileConnected(form, document, "pointerdown", (event) => {
    for (const menu of form.querySelectorAll(".menu[open]")) menu.open = event.composedPath().includes(menu);
  });
  listenWhileConnected(form, document, "keydown", (event) => {
    const menu = form.querySelector(".menu[open]");
    if (event.key !== "Escape" || !menu) return;
    event.preventDefault();
    menu.open = false;
  });
}

function showLegend(form) {
  const { scale } = form.elements;
  for (const legend of form.querySelectorAll(".legend")) legend.hidden = legend.dataset.for !== scale.value;
  applyPalette(form, form.closest(".tokenhue"));
}

export function applyPalette(form, root) {
  const { safe, steepness } = form.elements;
  root.dataset.palette = safe.checked ? "safe" : "standard";
  root.style.setProperty("--steepness", steepness.value);
}
