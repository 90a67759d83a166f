// Elements. Text enters the page only as text nodes, and the content security policy forbids every other way.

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

function card(title, hint, ...children) {
  return html("section", { class: "card" }, html("h2", {}, title, hint && span("hint", hint)), children);
}

function tiles(entries) {
  const tile = ([label, value, detail]) => div("tile", div("hint", label), div("value", value), div("hint", detail));
  return div("tiles", entries.filter(Boolean).map(tile));
}

// Lets wide content scroll sideways, and says so while a part of it is hidden: many browsers show no scroll bar.
function scroller(content) {
  const viewport = html("div", { class: "viewport", onscroll: update }, content);
  const scrollTo = (direction) => () => viewport.scrollBy(0.8 * direction * viewport.clientWidth, 0);
  const left = button("← more", scrollTo(-1));
  const right = button("more →", scrollTo(1));
  const signs = html("div", { class: "more", hidden: "" }, left, right);

  function update() {
    const hiddenWidth = viewport.scrollWidth - viewport.clientWidth;
    signs.hidden = hiddenWidth <= 1;
    left.disabled = viewport.scrollLeft <= 1;
    right.disabled = viewport.scrollLeft >= hiddenWidth - 1;
  }

  const observer = new ResizeObserver(update);
  observer.observe(viewport);
  observer.observe(content);
  return div("scroller", signs, viewport);
}
