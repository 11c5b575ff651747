const MAX_UPLOAD_BYTES = 256 * 2 ** 20;

/** A file as the server takes it. The bytes are only packed: the server works out their encoding. */
export async function readUpload(file) {
  if (file.size > MAX_UPLOAD_BYTES) throw new Error(`${file.name} is too large for the page. Use the tokenhue command.`);
  const unreadable = new Error(`${file.name} can't be read. If it has changed, choose it again.`);
  const packed = await new Response(file.stream().pipeThrough(new CompressionStream("gzip"))).blob().catch(() => {
    throw unreadable;
  });
  return new Promise((resolve) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, data: reader.result.split(",")[1], gzipped: true });
    reader.readAsDataURL(packed);
  });
}

const property = (control) => (control.type === "checkbox" ? "checked" : "value");
const controlsOf = (form) => [...form.querySelectorAll("input:not([type=file]), select, textarea")];

export const valuesOf = (form) => Object.fromEntries(controlsOf(form).map((one) => [one.name, one[property(one)]]));

/** A list keeps its choice if it no longer offers the given one. */
export function fillIn(form, values) {
  for (const control of controlsOf(form)) {
    const value = values?.[control.name];
    const isOffered = [...(control.options ?? [{ value }])].some((option) => option.value === value);
    if (value !== undefined && isOffered) control[property(control)] = value;
  }
}

/** Enter submits the box's form, and Shift+Enter makes a new line. */
export function submitOnEnter(box) {
  box.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    box.form.requestSubmit();
  });
}

/** A form's text box, which a chosen or dropped file takes the place of. Returns a function that reads either. */
export function connectSource(form) {
  const { text, file, upload } = form.elements;
  const chosen = form.querySelector(".chosen-file");
  const showChoice = () => {
    text.hidden = file.files.length > 0;
    chosen.hidden = !text.hidden;
    chosen.querySelector("b").textContent = file.files[0]?.name;
  };
  upload.addEventListener("click", () => file.click());
  file.addEventListener("change", showChoice);
  chosen.querySelector("button").addEventListener("click", () => {
    file.value = "";
    file.dispatchEvent(new Event("change"));
    text.focus();
  });
  form.addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
  form.addEventListener("drop", (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    file.files = event.dataTransfer.files;
    file.dispatchEvent(new Event("change"));
  });
  return async () => (file.files.length ? readUpload(file.files[0]) : { text: text.value });
}
