// Measurements taken inside the page, so that the test driver's own delays don't count.
(() => {
  const painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));

  async function untilPainted(change) {
    await new Promise((done) => setTimeout(done, 100));
    const start = performance.now();
    change();
    await painted();
    return performance.now() - start;
  }

  window.probes = {
    /** Sends what is in the message box; resolves when the reply has ended. */
    send() {
      const transcript = document.querySelector("#transcript");
      const content = transcript.querySelector(".content");
      const before = content.lastElementChild;
      let first = null;
      return new Promise((done) => {
        new MutationObserver((_, observer) => {
          const count = () => Number([...(content.lastElementChild?.querySelectorAll(".tok") ?? [])].at(-1)?.dataset.i ?? -1) + 1;
          if (!first && content.lastElementChild !== before && count()) first = { time: performance.now(), count: count() };
          if (transcript.getAttribute("aria-busy") === "true") return;
          observer.disconnect();
          done({ tokens: count(), tokensPerSecond: (1000 * (count() - first.count)) / (performance.now() - first.time) });
        }).observe(transcript, { childList: true, subtree: true, attributeFilter: ["aria-busy"] });
        document.querySelector("#prompt .submit-button").click();
      });
    },

    async hovers() {
      const times = [];
      for (const token of [...document.querySelectorAll(".tok")].slice(-20)) {
        times.push(await untilPainted(() => token.dispatchEvent(new PointerEvent("pointermove", { bubbles: true }))));
        if (!document.querySelector("[role=tooltip]:popover-open")) throw new Error("No dropdown opened.");
      }
      return times;
    },

    async switches() {
      const times = [];
      const picker = document.querySelector("[name=scale]");
      for (const { value } of [...picker.options].reverse()) {
        picker.value = value;
        times.push(await untilPainted(() => picker.dispatchEvent(new Event("input", { bubbles: true }))));
      }
      return times;
    },
  };
})();
