// The frame, and which view the address names: #tree12 is a tree, and #tree12/5 one of its turns.

function notices({ notes, damaged }) {
  const list = html("ul", {}, damaged.map((problem) => html("li", {}, problem)));
  return [
    notes.map((note) => div("notice", note)),
    damaged.length > 0 && html("details", { class: "notice damaged", open: damaged.length <= 10 && "" },
      html("summary", {}, `Damaged and skipped: ${count(damaged.length)}`), list),
  ];
}

async function start() {
  const index = await unpack("index"), alone = index.view === "tree";
  const overview = div("stack", notices(index), !alone && { run: runView, results: resultsView }[index.view](index));
  const detail = div(""), back = html("a", { href: "#", class: "back" }, `← Back to the ${index.view}`);
  document.title = `${index.title} · ContextPilot`;
  document.body.append(
    html("header", {}, html("b", {}, "ContextPilot"), html("h1", {}, index.title), span("chip", index.view), back),
    html("main", {}, overview, detail));
  let scrolled = 0, visits = 0;

  async function route() {
    const [, named, node] = /^#(tree\d+)(?:\/(\d+))?$/.exec(location.hash) ?? [];
    const part = named && document.getElementById(named) ? named : index.part, visit = ++visits;
    if (!overview.hidden) scrolled = scrollY;
    const view = part && (await treeView(part, node));
    if (visit !== visits) return;
    overview.hidden = Boolean(part) && !alone;
    back.hidden = !overview.hidden;
    show(detail, view?.element);
    view?.toEnd();
    scrollTo(0, part ? 0 : scrolled);
  }

  addEventListener("hashchange", route);
  await route();
  document.body.dataset.ready = "true";
}

addEventListener("unhandledrejection", ({ reason }) => {
  document.body.prepend(div("notice damaged", `This page could not be shown in full: ${reason}`));
});
start();
