// Lists, search boxes and tables. Each starts from what the address says, and keeps its state there.

const PAGE_ROWS = 50;

// A drop-down list of strings. `text` gives an option's label, and `initial` is for an address that names none.
function choice(label, key, values, onChange, { initial = values[0], text = (value) => value } = {}) {
  const chosen = values.includes(addressed(key)) ? addressed(key) : initial;
  const options = values.map((value) => html("option", { selected: value === chosen && "" }, text(value)));
  const value = () => values[element.selectedIndex];

  function onchange() {
    remember({ [key]: value() });
    onChange();
  }

  const element = html("select", { "aria-label": label, onchange }, options);
  return { element, value };
}

function searchBox(label, onChange) {
  function oninput() {
    remember({ search: element.value });
    onChange();
  }

  const attributes = { type: "search", placeholder: label, "aria-label": label, value: addressed("search"), oninput };
  const element = html("input", attributes);
  const matches = (texts) => texts.some((text) => text?.toLowerCase().includes(element.value.toLowerCase()));
  return { element, matches };
}

// A column is {name, cell(item), by(item)?, right?}, where `by` sorts. Only one page of rows is ever in the document.
// A view's main table, `inAddress`, keeps its order and page in the address.
function table(columns, { onOpen, inAddress = false } = {}) {
  const grid = html("table");
  const footer = div("");
  const stored = (key) => (inAddress ? addressed(key) : null);
  let items = null;
  let page = Math.max(1, parseInt(stored("page")) || 1);
  let sorted = columns.find((column) => column.by && column.name === stored("sort"));
  let descending = stored("order") === "descending";

  function goTo(number) {
    page = number;
    if (inAddress) remember({ page: page > 1 ? page : null, sort: sorted?.name, order: descending ? "descending" : null });
    draw();
  }

  function sortBy(column) {
    descending = column === sorted && !descending;
    sorted = column;
    goTo(1);
  }

  // Items with no value come last in both directions.
  function compare(one, other) {
    const [a, b] = [sorted.by(one), sorted.by(other)];
    if (!known(a) || !known(b)) return known(b) - known(a);
    return (descending ? -1 : 1) * ((a > b) - (a < b));
  }

  function header(column) {
    const arrow = column === sorted ? (descending ? " ↓" : " ↑") : "";
    const label = column.by ? button(column.name + arrow, () => sortBy(column)) : column.name;
    return html("th", { class: column.right && "right" }, label);
  }

  function row(item) {
    const cells = columns.map((column) => html("td", { class: column.right && "right" }, column.cell(item)));
    return html("tr", onOpen ? { class: "opens", onclick: () => onOpen(item) } : {}, cells);
  }

  function draw() {
    const pages = Math.max(1, Math.ceil(items.length / PAGE_ROWS));
    page = Math.min(page, pages);
    const first = (page - 1) * PAGE_ROWS;
    const rows = (sorted ? [...items].sort(compare) : items).slice(first, first + PAGE_ROWS);
    const range = `${count(first + 1)}–${count(first + rows.length)} of ${count(items.length)}`;
    const pageButton = (label, to) => button(label, () => goTo(to), { disabled: (to < 1 || to > pages) && "" });
    show(grid, html("thead", {}, html("tr", {}, columns.map(header))), html("tbody", {}, rows.map(row)));
    show(footer,
      !items.length && div("empty", "None."),
      pages > 1 && div("pager", pageButton("Previous", page - 1), range, pageButton("Next", page + 1)));
  }

  // The first items open at the address's page, and later ones at their first.
  function set(chosen) {
    const isFirst = items === null;
    items = chosen;
    if (isFirst) draw();
    else goTo(1);
  }

  return { element: div("table", scroller(grid), footer), set };
}

function numeric(name, by, format = count) {
  return { name, by, right: true, cell: (item) => format(by(item)) };
}
