/** How the page talks back: notices, loading progress and dialogs. */

const byId = (id) => document.getElementById(id);

export function notify(message) {
  const notice = byId("notice");
  notice.hidden = !message;
  notice.querySelector("span").textContent = message ?? "";
  notice.querySelector("button").onclick = () => notify(null);
}

/** Wraps an event handler, so that its failure becomes a notice. */
export const reporting =
  (handler) =>
  async (...values) => {
    try {
      return await handler(...values);
    } catch (error) {
      notify(error.message);
    }
  };

export function showProgress(text, share = null) {
  const loading = byId("loading");
  loading.hidden = !text;
  loading.querySelector("span").textContent = text ?? "";
  const bar = loading.querySelector("progress");
  if (share === null) bar.removeAttribute("value");
  else bar.value = share;
}

/** Resolves to the dialog's form if the visitor confirms, and otherwise to null. */
export function ask(title, content, confirmLabel = null) {
  const dialog = byId("dialog");
  dialog.querySelector("h2").textContent = title;
  dialog.querySelector(".content").replaceChildren(content);
  Object.assign(dialog.querySelector(".primary"), { textContent: confirmLabel, hidden: !confirmLabel });
  dialog.querySelector(".buttons .outlined").textContent = confirmLabel ? "Cancel" : "Close";
  dialog.returnValue = "";
  dialog.showModal();
  dialog.querySelector("input, textarea, label:not([hidden]) select")?.focus();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue ? dialog.querySelector("form") : null);
  });
}

export const closeDialog = () => byId("dialog").close();

/** Markup that the server rendered, and has escaped. */
export function fragment(html) {
  return Object.assign(document.createElement("template"), { innerHTML: html }).content;
}
