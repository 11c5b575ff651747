import { delegate } from "../viewer/dom.js";

// Narrower than this, a panel covers the chat, so only one is open at a time.
const hasRoom = matchMedia("(width >= 1100px)");

/** The drawers: chats on the left; settings or the inspector on the right. */
export class Panels extends EventTarget {
  #open = new Set();

  constructor(root) {
    super();
    this.root = root;
    delegate(root, "click", "[data-panel]", ({ dataset: { panel } }) => this.toggle(panel, !this.isOpen(panel)));
    addEventListener("keydown", (event) => {
      const last = [...this.#open].pop();
      if (event.key === "Escape" && last && !event.defaultPrevented && !root.querySelector("dialog[open]")) {
        this.toggle(last, false);
      }
    });
  }

  isOpen(name) {
    return this.#open.has(name);
  }

  toggle(name, open) {
    if (open === this.isOpen(name)) return;
    for (const other of open ? this.#open : []) {
      if (!hasRoom.matches || ![name, other].includes("chats")) this.toggle(other, false);
    }
    if (open) this.#open.add(name);
    else this.#open.delete(name);
    const panel = document.getElementById(name);
    const button = this.root.querySelector(`[data-panel="${name}"]`);
    const hadFocus = panel.contains(document.activeElement);
    document.body.classList.toggle(`${name}-open`, open);
    if (this.root.contains(panel)) panel.hidden = !open;
    button?.setAttribute("aria-expanded", open);
    if (!open && hadFocus) button?.focus();
    this.dispatchEvent(new Event(name));
  }

  /** After choosing something in a panel that covers what was chosen. */
  makeWay(name) {
    if (!hasRoom.matches) this.toggle(name, false);
  }
}
