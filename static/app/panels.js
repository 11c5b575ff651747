/** Which of Gradio's sidebars are open: the chats on the left and one on the right or, on a narrow screen, only one. */
export class Panels extends EventTarget {
  #open = new Set();

  has(name) {
    return this.#open.has(name);
  }

  toggle(name, isOpen = !this.has(name)) {
    if (isOpen === this.has(name)) return;
    const fitsBeside = (other) => !isNarrow() && [name, other].includes("chats");
    if (isOpen) this.#open = new Set([...this.#open].filter(fitsBeside)).add(name);
    else this.#open.delete(name);
    document.body.dataset.panels = [...this.#open].join(" ");
    for (const button of ["chats", "settings"]) document.getElementById(`${button}-button`).ariaExpanded = this.has(button);
    this.dispatchEvent(new Event("change"));
  }

  /** After a choice in it, a panel that covers the page gets out of the way. */
  makeWay(name) {
    if (isNarrow()) this.toggle(name, false);
  }

  closeLast() {
    if (this.#open.size) this.toggle([...this.#open].at(-1), false);
  }
}

const isNarrow = () => matchMedia("(width < 1100px)").matches;
