import { delegate, make } from "../viewer/dom.js";
import { download } from "./api.js";
import { ask, notify, reporting, showProgress } from "./feedback.js";
import { readUpload } from "./forms.js";
import { run } from "./work.js";

/** `subjects` gives a label for the key of each thing that could be saved. */
export async function offerExport(subjects, choice = "html", canCorrect = true) {
  const fields = make("div", { class: "fields" }, document.getElementById("export-form").content.cloneNode(true));
  const [subject, form] = fields.querySelectorAll("select");
  subject.append(...Object.entries(subjects).map(([value, label]) => make("option", { value }, label)));
  subject.parentElement.hidden = subject.length === 1;
  if (!canCorrect) form.querySelector('[value$="corrected"]').remove();
  form.value = choice;
  if (!(await ask("Export", fields, "Save"))) return;
  const [format, by, corrected] = form.value.split(" ");
  const body = { key: subject.value, format, by, space_correction: Boolean(corrected) };
  await download("documents/download", body, `tokenhue.${format}`);
}

/** The buttons that open a saved file. `handlers` take the result or the conversation that it turns out to hold. */
export function connectOpening(root, handlers) {
  const input = root.querySelector("#saved-file");
  delegate(root, "click", "[data-open-saved]", () => input.click());
  const open = async () => {
    const [file] = input.files;
    notify(null);
    showProgress(`Opening ${file.name}…`);
    try {
      await run("documents/open", { source: await readUpload(file) }, handlers);
    } finally {
      showProgress(null);
      input.value = "";
    }
  };
  input.addEventListener("change", reporting(open));
}
