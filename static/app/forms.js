const MAX_UPLOAD_BYTES = 40 * 2 ** 20; // as base64, this fits in the server's limit on a request

/** A file as the server takes it. The bytes go as they are: the server works out their encoding. */
export function readUpload(file) {
  if (file.size > MAX_UPLOAD_BYTES) throw new Error(`${file.name} is too large: the limit is 40 MB.`);
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, data: reader.result.split(",")[1] ?? "" });
    reader.onerror = () => reject(new Error(`${file.name} can't be read.`));
    reader.readAsDataURL(file);
  });
}

/** Enter submits the box's form, and Shift+Enter makes a new line. */
export function submitOnEnter(box) {
  box.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    box.form.requestSubmit();
  });
}
