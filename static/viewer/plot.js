import { clamp } from "./dom.js";

const AXIS_WIDTH = 26;
const PADDING = 7;

/** Surprisal as bars and entropy as a line. Where tokens outnumber pixels, a column shows its most surprising one. */
export class Plot {
  constructor(frame, passage) {
    this.canvas = frame.querySelector("canvas");
    this.marker = frame.querySelector("i");
    const tokens = passage.records.map((_, index) => passage.token(index));
    this.surprisal = tokens.map((token) => token.bits ?? NaN);
    this.entropy = tokens.map((token) => Math.log2(token.perplexity ?? NaN));
    new ResizeObserver(() => this.#draw()).observe(frame);
  }

  #draw() {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    if (width <= AXIS_WIDTH) return;
    const count = this.surprisal.length;
    const columns = Math.min(count, Math.floor((width - AXIS_WIDTH) / 2));
    this.columnWidth = (width - AXIS_WIDTH) / columns;
    this.peaks = Array.from({ length: columns }, () => null);
    const entropies = this.peaks.map(() => []);
    this.surprisal.forEach((bits, index) => {
      const column = this.#columnOf(index);
      if (!(this.surprisal[this.peaks[column]] >= bits)) this.peaks[column] = index;
      if (!Number.isNaN(this.entropy[index])) entropies[column].push(this.entropy[index]);
    });
    const means = entropies.map((values) => values.reduce((sum, value) => sum + value, 0) / values.length);
    const bars = this.peaks.map((index) => this.surprisal[index]);
    const ceiling = Math.ceil(Math.max(4, ...[...bars, ...means].filter(Number.isFinite)) / 2) * 2;
    const y = (bits) => PADDING + (1 - bits / ceiling) * (height - 2 * PADDING);
    const x = (column) => AXIS_WIDTH + column * this.columnWidth;

    Object.assign(this.canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const pen = this.canvas.getContext("2d");
    const style = getComputedStyle(this.canvas);
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { font: `11px ${style.fontFamily}`, textAlign: "right", textBaseline: "middle" });
    for (const bits of [0, ceiling / 2, ceiling]) {
      pen.fillStyle = style.getPropertyValue("--plot-axis");
      pen.fillText(bits, AXIS_WIDTH - 6, y(bits));
      pen.fillRect(AXIS_WIDTH, y(bits), width, 0.25);
    }
    pen.fillStyle = style.getPropertyValue("--plot-surprisal");
    bars.forEach((bits, column) => pen.fillRect(x(column), y(bits), this.columnWidth * 0.8, y(0) - y(bits)));
    Object.assign(pen, { strokeStyle: style.getPropertyValue("--plot-entropy"), lineWidth: 1.5 });
    means.forEach((bits, column) => pen.lineTo(x(column + 0.4), y(bits)));
    pen.stroke();
  }

  #columnOf(index) {
    return Math.floor((index * this.peaks.length) / this.surprisal.length);
  }

  indexAt(clientX) {
    const column = (clientX - this.canvas.getBoundingClientRect().left - AXIS_WIDTH) / this.columnWidth;
    return this.peaks?.[clamp(Math.floor(column), 0, this.peaks.length - 1)];
  }

  mark(index) {
    this.marker.hidden = index === null || !this.peaks;
    if (!this.marker.hidden) this.marker.style.left = `${AXIS_WIDTH + (this.#columnOf(index) + 0.4) * this.columnWidth}px`;
  }
}
