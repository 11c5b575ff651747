/** Makes an element. Strings among the children become text, never markup. */
export function make(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...children.filter((child) => child !== false && child != null));
  return element;
}

export const fragment = (html) => Object.assign(document.createElement("template"), { innerHTML: html }).content;

/** As an element's own `closest`, for a text node too. */
export const closest = (node, selector) => (node.closest ? node : node.parentElement).closest(selector);

/** Calls `handle(match, event)` for events on descendants of `root` that match `selector`. */
export function delegate(root, type, selector, handle) {
  root.addEventListener(type, (event) => {
    const match = event.target.closest?.(selector);
    if (match) handle(match, event);
  });
}

/** A notebook cell is in a shadow root, whose selection the document doesn't show. */
export const selectionIn = (root) => root.getRootNode().getSelection?.() ?? getSelection();

export const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

const handlersOf = new WeakMap();

/** Listens to something that outlives `owner`, such as the window, without keeping a removed `owner` in memory. */
export function listenWhileConnected(owner, target, type, handle, options) {
  handlersOf.set(owner, [...(handlersOf.get(owner) ?? []), handle]);
  forward(new WeakRef(owner), new WeakRef(handle), target, type, options);
}

function forward(owner, handle, target, type, options) {
  const listener = (event) => {
    if (!owner.deref()) target.removeEventListener(type, listener, options);
    else if (owner.deref().isConnected) handle.deref()(event);
  };
  target.addEventListener(type, listener, options);
}
