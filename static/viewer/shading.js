const SHADE_BITS = [0.25, 1, 3, 8]; // where each shade begins
// Where the page has each speaker's words. The rest of the context shows only in the card.
const HOLDERS = {
  system: ".system-prompt, .turn.system :is(.plain, .body)",
  user: ".turn.user :is(.plain, .body)",
  assistant: ".turn.assistant .chosen :is(.plain, .body)",
  tool: ".turn.tool :is(.plain, .body)",
};

/** Such as "for-3" or "against-1", or null. The same names are highlights in the text and classes in the card. */
export function shadeOf({ bits }) {
  const level = SHADE_BITS.filter((least) => Math.abs(bits) >= least).length;
  return level ? `${bits > 0 ? "for" : "against"}-${level}` : null;
}

/** Shades an attribution's sentences where they stand, with highlights, so that no element changes. */
export class Shading {
  #ranges = new Map(); // by the source's start
  #painted = [];

  constructor(root) {
    this.root = root;
  }

  /** The page may have drawn a turn anew. */
  get isStale() {
    return [...this.#ranges.values()].some((range) => range.collapsed);
  }

  locate(passage, { sources, context_length: offset }) {
    this.#ranges.clear();
    const finders = {};
    for (const source of sources.toSorted((a, b) => b.start - a.start)) {
      let range = null;
      if (source.start >= offset) range = passage.range(source.start - offset, source.end - offset);
      else if (source.text && source.role in HOLDERS) {
        finders[source.role] ??= backwardFinder(this.root.querySelectorAll(HOLDERS[source.role]), passage.root);
        range = finders[source.role](source.text);
      }
      if (range) this.#ranges.set(source.start, range);
    }
  }

  paint(sources, pointed) {
    for (const [highlight, range] of this.#painted.splice(0)) highlight.delete(range);
    for (const source of sources) {
      const range = this.#ranges.get(source.start);
      for (const name of [shadeOf(source), source.start === pointed && "pointed"]) {
        if (!range || !name || !CSS.highlights) continue;
        if (!CSS.highlights.has(`tokenhue-${name}`)) CSS.highlights.set(`tokenhue-${name}`, new Highlight());
        this.#painted.push([CSS.highlights.get(`tokenhue-${name}`).add(range), range]);
      }
    }
    this.root.classList.toggle("shading", sources.length > 0);
  }

  clear() {
    this.#ranges.clear();
    this.paint([]);
  }

  /** The start of the source at a point of the screen, or undefined. */
  sourceAt({ clientX: x, clientY: y }) {
    const holds = ({ left, right, top, bottom }) => left <= x && x <= right && top - 3 <= y && y <= bottom + 3;
    return [...this.#ranges].find(([, range]) => [...range.getClientRects()].some(holds))?.[0];
  }

  /** Scrolls that source into sight. Returns whether the page has it. */
  reveal(start) {
    const range = this.#ranges.get(start);
    if (!range) return false;
    const first = range.startContainer;
    const element = first.nodeType === Node.TEXT_NODE ? first.parentElement : first.childNodes[range.startOffset];
    element.closest("details")?.setAttribute("open", "");
    // A message may be taller than the screen, so the scroll goes on from its top to the sentence.
    element.scrollIntoView({ block: "start" });
    scrollerOf(element).scrollBy(0, range.getBoundingClientRect().top - Math.max(element.getBoundingClientRect().top, 0) - 60);
    return true;
  }
}

function scrollerOf(element) {
  let parent = element.parentElement;
  while (parent && !(parent.scrollHeight > parent.clientHeight && /auto|scroll/.test(getComputedStyle(parent).overflowY))) {
    parent = parent.parentElement;
  }
  return parent ?? document.scrollingElement;
}

/** Returns a function that finds each text before the one that it found last, in the holders that come before `end`. */
function backwardFinder(holders, end) {
  const nodes = [];
  let whole = "";
  for (const holder of holders) {
    if (end.contains(holder) || !(holder.compareDocumentPosition(end) & Node.DOCUMENT_POSITION_FOLLOWING)) break;
    const walker = document.createTreeWalker(holder, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
      nodes.push([walker.currentNode, whole.length]);
      whole += walker.currentNode.data;
    }
  }
  let limit = whole.length;
  return (text) => {
    const start = whole.lastIndexOf(text, limit - text.length);
    if (start < 0) return null;
    limit = start;
    const [first, firstAt] = nodes.findLast(([, at]) => at <= start);
    const [last, lastAt] = nodes.findLast(([, at]) => at < start + text.length);
    const range = new Range();
    range.setStart(first, start - firstAt);
    range.setEnd(last, start + text.length - lastAt);
    return range;
  };
}
