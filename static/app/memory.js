const KEY = "tokenhue";

/** What a browser tab keeps over a reload. It is one login's: the next one starts afresh. */
export const memory = { login: null, page: {}, fields: {}, systems: {} };

/** A frame inside another site may be denied all storage. */
function attempt(action) {
  try {
    return action();
  } catch {
    return null;
  }
}

export function loadMemory(login) {
  const saved = attempt(() => JSON.parse(sessionStorage.getItem(KEY)));
  Object.assign(memory, saved?.login === login ? saved : { login });
}

export const saveMemory = () => attempt(() => sessionStorage.setItem(KEY, JSON.stringify(memory)));

export function forgetMemory() {
  Object.assign(memory, { page: {}, fields: {}, systems: {} });
  saveMemory();
}

/** The colours and the like are the same in all tabs. */
export function rememberDisplay(toolbar) {
  const property = (field) => (field.type === "checkbox" ? "checked" : "value");
  const fields = [...toolbar.elements].filter((field) => field.name);
  const saved = attempt(() => JSON.parse(localStorage.getItem(`${KEY}-display`))) ?? {};
  for (const field of fields.filter(({ name }) => name in saved)) field[property(field)] = saved[field.name];
  toolbar.dispatchEvent(new Event("input"));
  toolbar.addEventListener("input", () => {
    if (toolbar.elements.scale.value === "difference") return;
    const values = Object.fromEntries(fields.map((field) => [field.name, field[property(field)]]));
    attempt(() => localStorage.setItem(`${KEY}-display`, JSON.stringify(values)));
  });
}
