import { notify, reporting } from "./feedback.js";
import { run } from "./work.js";

/** Loads the chosen model, names it in the header, and fits the page to what it can do. */
export function connectModel(root, settings) {
  const label = root.querySelector("#model-name");

  function loaded({ model, arithmetic, server, lacks }) {
    if (model !== settings.model) return;
    label.textContent = [model, arithmetic ?? server].join(" · ");
    settings.lacks = lacks;
    document.body.dataset.lacks = Object.keys(lacks).join(" ");
    for (const note of root.querySelectorAll("[data-lacking]")) {
      const reasons = note.dataset.lacking.split(" ").flatMap((ability) => lacks[ability] ?? []);
      note.hidden = !reasons.length;
      note.textContent = `${reasons.join(" ")} ${note.dataset.so ?? ""}`;
    }
  }

  const load = reporting(() => {
    label.textContent = settings.model;
    notify(null);
    return run("control/load", { model: settings.model }, { loaded });
  });
  settings.addEventListener("model", load);
  load();
}
