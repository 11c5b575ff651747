import { delegate } from "./dom.js";

/** Searching, sorting and unfolding, for the tables of an audit or a data set under `root`. */
export function connectTables(root) {
  function refresh(listing) {
    const wanted = root.querySelector(".filter").value.trim().toLowerCase();
    const unfold = listing.querySelector("[data-unfold]");
    let room = wanted || unfold?.ariaExpanded === "true" ? Infinity : Number(listing.dataset.openRows);
    for (const row of listing.querySelectorAll("tbody tr")) {
      const matches = [...row.cells].some((cell) => cell.textContent.toLowerCase().includes(wanted));
      row.hidden = !matches || room-- <= 0;
    }
    if (unfold) unfold.hidden = Boolean(wanted);
  }

  function showItem(row) {
    const dataset = row.closest(".dataset");
    for (const other of dataset.querySelectorAll("[data-shows]")) other.ariaCurrent = other === row;
    for (const item of dataset.querySelectorAll("[data-item]")) item.hidden = item.dataset.item !== row.dataset.shows;
  }

  delegate(root, "focusin", "[data-shows]", showItem);
  delegate(root, "input", ".filter", () => root.querySelectorAll(".listing").forEach(refresh));
  delegate(root, "click", "[data-unfold]", (button) => {
    button.ariaExpanded = button.ariaExpanded !== "true";
    refresh(button.closest(".listing"));
  });
  delegate(root, "click", "[data-sort]", (button) => {
    const heading = button.closest("th");
    const body = heading.closest("table").tBodies[0];
    const direction = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = direction > 0 ? "ascending" : "descending";
    const text = (row) => row.cells[heading.cellIndex].textContent;
    const number = (row) => Number(text(row).replace("≥", "") || Infinity);
    const isNumeric = [...body.rows].every((row) => !Number.isNaN(number(row)));
    const order = (a, b) => (isNumeric ? number(a) - number(b) || 0 : text(a).localeCompare(text(b)));
    body.append(...[...body.rows].sort((a, b) => direction * order(a, b)));
    refresh(button.closest(".listing"));
  });
}
