// The page reads well without this. It adds sorting and search, and opens what is linked to or printed.
"use strict";

function sortBy(table, heading) {
  const at = heading.cellIndex, numeric = heading.classList.contains("number");
  const order = heading.getAttribute("aria-sort");
  const rising = order ? order === "descending" : !numeric;
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", rising ? "ascending" : "descending");
  const number = (cell) => parseFloat(cell.dataset.value ?? cell.textContent.replaceAll(",", ""));
  const rows = [...table.tBodies[0].rows].sort((first, second) => {
    const [a, b] = [first.cells[at], second.cells[at]];
    if (!numeric) return a.textContent.localeCompare(b.textContent, "en", { numeric: true }) * (rising ? 1 : -1);
    return isNaN(number(a)) - isNaN(number(b)) || (number(a) - number(b)) * (rising ? 1 : -1) || 0;
  });
  table.tBodies[0].append(...rows);
}

function addSearch(table) {
  const rows = [...table.tBodies[0].rows], search = document.createElement("input");
  Object.assign(search, { type: "search", placeholder: "Search the table" });
  search.setAttribute("aria-label", search.placeholder);
  search.addEventListener("input", () => {
    for (const row of rows) row.hidden = !row.textContent.toLowerCase().includes(search.value.toLowerCase());
  });
  table.parentNode.before(search);
}

for (const table of document.querySelectorAll("table")) {
  const rows = table.tBodies[0].rows.length;
  for (const heading of rows > 2 ? table.tHead.rows[0].cells : []) {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    button.addEventListener("click", () => sortBy(table, heading));
    heading.append(button);
  }
  if (table.parentNode.classList.contains("tall")) addSearch(table);
}

for (const link of document.querySelectorAll('a[href^="#"]')) {
  link.addEventListener("click", () => {
    document.getElementById(link.hash.slice(1)).closest("details").open = true;
  });
}

addEventListener("beforeprint", () => {
  for (const section of document.querySelectorAll("details")) section.open = true;
});
