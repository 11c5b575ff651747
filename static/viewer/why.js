import { cardContent } from "./card.js";
import { delegate, listenWhileConnected, make } from "./dom.js";
import { Passage } from "./passage.js";
import { Selecting } from "./selecting.js";
import { Shading } from "./shading.js";

const POINT_MS = 300;

/**
 * "What else?" and "Why this?": the card that answers them, and the buttons under a passage that bring an answer back.
 * Findings are as viz/render/findings.py writes them. Only a viewer with `actions.ask` can get new ones:
 * `ask(question, data, receive)` returns a function that cancels, and calls `receive` as viz/ui/why.py reports.
 */
export class Why {
  #card = make("section", { class: "why", tabindex: -1, "aria-label": "About the selected words" });
  #said = make("p", { class: "spoken", role: "status" });
  /** { kind, passage, start, end, isWord, text, finding, pointed, showsAll, isBusy, cancel }, and the last report. */
  #shown = null;
  #marked = [];
  #pointing;

  constructor(viewer) {
    const { root } = (this.viewer = viewer);
    this.shading = new Shading(root);
    this.selecting = new Selecting(viewer, (kind, place) => this.open(kind, place));
    delegate(root, "click", "[data-finding]", (button) => this.#reopen(button));
    this.#listenToCard();
    this.#listenToPointing();
    listenWhileConnected(root, document, "keydown", (event) => {
      if (event.key !== "Escape" || event.defaultPrevented || !(this.selecting.isOffering || this.#card.checkVisibility())) return;
      event.preventDefault();
      if (this.selecting.isOffering) this.selecting.clear();
      else this.close();
    });
    // A page that was saved for the sake of an answer opens on it.
    const saved = root.querySelector("[data-finding]:last-child");
    if (saved && root.querySelectorAll(".passage").length === 1) this.#reopen(saved, { isQuiet: true });
  }

  /** A text that is still being written has no summary yet. */
  canAsk({ key, root }) {
    return Boolean(this.viewer.actions.ask && key && !("closed" in root.dataset) && root.querySelector(".summary"));
  }

  #reopen(button, options) {
    const { kind, start, end } = JSON.parse(button.dataset.finding);
    this.open(kind, { passage: Passage.of(button), start, end }, options);
  }

  open(kind, { passage, start, end, isWord = false }, { isQuiet = false } = {}) {
    this.#shown?.cancel?.();
    this.shading.clear();
    const finding = isWord ? null : JSON.parse(savedButton(passage, { kind, start, end })?.dataset.finding ?? null);
    this.#shown = { kind, passage, start, end, isWord, finding, text: passage.range(start, end).toString() };
    this.viewer.root.append(this.#card, this.#said);
    if (!finding?.is_complete && this.canAsk(passage)) this.#ask();
    this.#draw({ isNew: true });
    if (isQuiet) return;
    this.#card.focus({ preventScroll: true });
    this.#keepInSight();
  }

  close() {
    if (!this.#shown) return;
    const { passage, cancel } = this.#shown;
    cancel?.();
    if (this.#card.matches(":focus-within")) this.viewer.focusQuietly(passage.body);
    this.#shown = null;
    this.#card.remove();
    this.#mark([]);
    this.shading.clear();
  }

  /** After scrolling, or a change to the page. */
  refresh() {
    this.selecting.follow();
    const shown = this.#shown;
    if (!shown || (this.#marked[0]?.isConnected && !this.shading.isStale)) return;
    const passage = this.viewer.passage(shown.passage.key);
    if (!passage?.records[shown.end - 1] || passage.range(shown.start, shown.end).toString() !== shown.text) return this.close();
    shown.passage = passage;
    this.#draw({ isNew: true });
  }

  #ask(details = {}) {
    const shown = this.#shown;
    const { kind, passage, start, end, isWord } = shown;
    Object.assign(shown, { isBusy: true, isStopped: false, error: null, needs: null, stage: null, share: null });
    shown.cancel = this.viewer.actions.ask(kind, { key: passage.key, start, end, is_word: isWord, ...details }, (report) => {
      if (report.isDone && report.finding) keepFinding(shown.passage, report.finding);
      if (shown !== this.#shown) return;
      const isNew = Boolean(report.finding) && (report.finding.sources?.length ?? 0) !== shown.finding?.sources?.length;
      Object.assign(shown, report, { isBusy: !report.isDone }, report.isDone && { cancel: null });
      if (report.finding) Object.assign(shown, { start: report.finding.start, end: report.finding.end, isWord: false });
      if (report.isDone && !report.error && !report.needs && !shown.isStopped) this.#measurePointed();
      this.#draw({ isNew });
      if (!("source" in details) && !shown.pointed && (isNew || report.isDone)) this.#keepInSight();
    });
  }

  #draw({ isNew = false } = {}) {
    const shown = this.#shown;
    const { passage, finding, start, end } = shown;
    if (isNew) {
      shown.text = passage.range(start, end).toString();
      this.#mark(Array.from({ length: end - start }, (_, n) => passage.elements(start + n)).flat());
      if (finding?.sources) this.shading.locate(passage, finding);
    }
    this.shading.paint(finding?.sources ?? [], shown.pointed);

    const focused = this.#card.querySelector(":focus");
    const scrolled = this.#card.querySelector(".answer")?.scrollTop ?? 0;
    const abilities = { canAsk: this.canAsk(passage), canBranch: Boolean(this.viewer.actions.canBranch?.(passage)) };
    const content = cardContent(shown, abilities);
    // Only the parts that changed are replaced, so that a click which has begun on one of the others still lands.
    content.forEach((part, place) => {
      const old = this.#card.children[place];
      if (!old) this.#card.append(part);
      else if (!old.isEqualNode(part)) old.replaceWith(part);
    });
    this.#card.ariaBusy = Boolean(shown.isBusy);
    this.#card.querySelector(".answer").scrollTop = scrolled;
    if (focused && !focused.isConnected) (this.#control(focused.dataset.control) ?? this.#card).focus({ preventScroll: true });
    if (!shown.isBusy) this.#said.textContent = content.slice(1).map((part) => part.textContent.slice(0, 300)).join(" ");
  }

  #control(name) {
    return this.#card.querySelector(`[data-control="${name}"]`);
  }

  #mark(elements) {
    for (const element of this.#marked) element.classList.remove("asked");
    this.#marked = elements;
    for (const element of elements) element.classList.add("asked");
  }

  /** The card sticks to the bottom of the screen, where it might cover the very words that it is about. */
  #keepInSight() {
    const last = this.#marked.at(-1);
    if (!last) return;
    last.style.scrollMarginBottom = `${this.#card.offsetHeight + 70}px`;
    last.scrollIntoView({ block: "nearest" });
    last.style.scrollMarginBottom = "";
  }

  #listenToCard() {
    const on = (selector, handle) => delegate(this.#card, "click", selector, handle);
    on("[data-ask]", ({ dataset }) => this.open(dataset.ask, this.#shown));
    on('[data-control="close"]', () => this.close());
    on('[data-control="stop"]', () => this.#shown.cancel?.());
    on('[data-control="load"]', () => {
      this.#ask({ may_load: true });
      this.#draw();
    });
    on('[data-control="all"]', (_, event) => {
      event.preventDefault();
      this.#shown.showsAll = !this.#shown.showsAll;
      this.#draw();
    });
    on("[data-filling]", ({ dataset }) => {
      const { passage, finding } = this.#shown;
      this.close();
      this.viewer.actions.branch(passage, finding.start, { force: finding.rows[dataset.filling].text });
    });
    on("[data-source]", ({ dataset }) => {
      const isInPage = this.shading.reveal(Number(dataset.source));
      this.#shown.showsAll ||= !isInPage;
      this.#point(Number(dataset.source));
      if (!isInPage) this.#control(`sentence-${dataset.source}`).scrollIntoView({ block: "nearest" });
    });
  }

  #listenToPointing() {
    const sourceUnder = (event, target) => {
      if (!this.#card.contains(target)) return this.shading.sourceAt(event);
      const { source, sentence } = target.closest("[data-source], [data-sentence]")?.dataset ?? {};
      return (source ?? sentence) && Number(source ?? sentence);
    };
    const pointAfter = (delay) => (event) => {
      clearTimeout(this.#pointing);
      if (!this.#shown?.finding?.sources) return;
      const { target } = event;
      this.#pointing = setTimeout(() => {
        const start = this.#shown && sourceUnder(event, target);
        if (Number.isInteger(start) && start !== this.#shown.pointed) this.#point(start);
      }, delay);
    };
    this.viewer.root.addEventListener("pointermove", pointAfter(POINT_MS));
    this.viewer.root.addEventListener("pointerleave", ({ pointerType }) => pointerType === "touch" || clearTimeout(this.#pointing));
    this.viewer.root.addEventListener("click", pointAfter(0), true);
    this.#card.addEventListener("focusin", pointAfter(POINT_MS));
  }

  #point(start) {
    this.#shown.pointed = start;
    if (!this.#shown.isBusy) this.#measurePointed();
    this.#draw();
  }

  #measurePointed() {
    const { finding, pointed, passage } = this.#shown;
    const source = finding?.sources?.find(({ start }) => start === pointed);
    if (source?.is_estimate && this.canAsk(passage)) this.#ask({ source: pointed });
  }
}

function savedButton(passage, { kind, start, end }) {
  return [...passage.root.querySelectorAll("[data-finding]")].find(({ dataset }) => {
    const saved = JSON.parse(dataset.finding);
    return saved.kind === kind && saved.start === start && saved.end === end;
  });
}

/** As templates/findings.html has it. */
function keepFinding(passage, finding) {
  if (!passage.root.querySelector(".findings")) passage.root.querySelector(".summary")?.after(make("p", { class: "findings" }));
  const button = savedButton(passage, finding) ?? passage.root.querySelector(".findings")?.appendChild(make("button", { type: "button" }, finding.title));
  button?.setAttribute("data-finding", JSON.stringify(finding));
}
