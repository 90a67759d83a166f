// Elements and numbers. Text enters the page only as text nodes, and the policy forbids every other way.

const PAGE_ROWS = 50;

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child != null && child !== false) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const div = (className, ...children) => html("div", { class: className }, children);
const span = (className, ...children) => html("span", { class: className }, children);
const button = (label, onclick, attributes = {}) => html("button", { type: "button", onclick, ...attributes }, label);

function show(parent, ...children) {
  parent.replaceChildren();
  fill(parent, {}, children);
}

const NONE = "–";
const known = (value) => value != null;
const count = (value) => (known(value) ? Math.round(value).toLocaleString("en-US") : NONE);
const percent = (value) => (known(value) ? `${+(100 * value).toFixed(1)}%` : NONE);
const signed = (value) => (known(value) ? `${value > 0 ? "+" : ""}${value.toFixed(2)}` : NONE);
const plural = (number, noun, nouns = `${noun}s`) => `${count(number)} ${number === 1 ? noun : nouns}`;
const words = (name) => name?.replaceAll("_", " ") ?? NONE;
const clip = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
const largest = (values, least = -Infinity) => values.reduce((one, other) => Math.max(one, other), least);

function decimal(value) {
  if (!known(value)) return NONE;
  if (Math.abs(value) >= 1000) return count(value);
  return value && Math.abs(value) < 1e-3 ? value.toExponential(1) : String(+value.toPrecision(3));
}

function card(title, hint, ...children) {
  return html("section", { class: "card" }, html("h2", {}, title, hint && span("hint", hint)), children);
}

function tiles(entries) {
  const tile = ([label, value, detail]) => div("tile", div("hint", label), div("value", value), div("hint", detail));
  return div("tiles", entries.filter(Boolean).map(tile));
}

function choice(label, options, chosen, onChange) {
  const items = options.map((text, index) => html("option", { selected: index === chosen && "" }, text));
  return html("select", { "aria-label": label, onchange: (event) => onChange(event.target.selectedIndex) }, items);
}

function search(label, onChange) {
  const oninput = (event) => onChange(event.target.value.toLowerCase());
  return html("input", { type: "search", placeholder: label, "aria-label": label, oninput });
}

// A column is {name, cell(item), by(item)?, right?}. Only one page of rows is ever in the document.
function table(columns, onOpen) {
  const element = div("table");
  let items = [], first = 0, sorted = null, direction = 1;

  function sort(column) {
    [sorted, direction, first] = [column, column === sorted ? -direction : 1, 0];
    draw();
  }

  function order(one, other) {
    const [a, b] = [sorted.by(one), sorted.by(other)];
    return known(a) && known(b) ? direction * ((a > b) - (a < b)) : known(b) - known(a);
  }

  function turn(label, to) {
    const go = () => { first = to; draw(); };
    return button(label, go, { disabled: (to < 0 || to >= items.length) && "" });
  }

  function draw() {
    const rows = (sorted ? [...items].sort(order) : items).slice(first, first + PAGE_ROWS);
    const cell = (tag, column, content) => html(tag, { class: column.right && "right" }, content);
    const arrow = (column) => (column === sorted ? (direction > 0 ? " ↑" : " ↓") : "");
    const head = (column) => (column.by ? button(column.name + arrow(column), () => sort(column)) : column.name);
    const row = (item) => html(
      "tr", onOpen ? { class: "opens", onclick: () => onOpen(item) } : {},
      columns.map((column) => cell("td", column, column.cell(item))));
    const range = `${count(first + 1)}–${count(first + rows.length)} of ${count(items.length)}`;
    show(element,
      html("table", {},
        html("thead", {}, html("tr", {}, columns.map((column) => cell("th", column, head(column))))),
        html("tbody", {}, rows.map(row))),
      !items.length && div("empty", "None."),
      items.length > PAGE_ROWS &&
        div("pager", turn("Previous", first - PAGE_ROWS), range, turn("Next", first + PAGE_ROWS)));
  }

  return { element, set(chosen) { [items, first] = [chosen, 0]; draw(); } };
}

function numeric(name, by, format = count) {
  return { name, by, right: true, cell: (item) => format(by(item)) };
}
