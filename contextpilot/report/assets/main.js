// The frame, and the view that the address names.

const MOST_OPEN_ITEMS = 10;

function listNotice(kind, title, items) {
  return items.length > 0 && html("details", { class: `notice ${kind}`, open: items.length <= MOST_OPEN_ITEMS && "" },
    html("summary", {}, `${title}: ${count(items.length)}`),
    html("ul", {}, items.map((item) => html("li", {}, item))));
}

function overviewOf(index) {
  return [
    index.notes.map((note) => div("notice", note)),
    listNotice("damaged", "Damaged and skipped", index.damaged),
    index.view === "run" && runView(index),
    index.view === "results" && resultsView(index),
    index.view === "overview" && runsAndResults(index),
  ];
}

// One at a time, since each has a main table whose state is in the address.
function runsAndResults(index) {
  const body = div("stack");
  const draw = () => show(body, picker.value() === "training" ? runView(index) : resultsView(index));

  function onChange() {
    remember({ page: null, sort: null, order: null, search: null });
    draw();
  }

  const picker = choice("Show", "show", ["results", "training"], onChange);
  draw();
  return [div("controls", "Show", picker.element), body];
}

const isInPage = (part) => /^tree-\w+$/.test(part) && Boolean(document.getElementById(part));

// Why the tree that the address names is not here. No other tree is ever shown in its stead without a word.
function goneNotice({ experiments = [], systems = [] }, file) {
  const trials = systems.flatMap((system) => system.tasks).flatMap((task) => task.trials);
  const entry = [...experiments.flatMap((each) => each.trees), ...trials].find((each) => each.file === file);
  const start = `The tree that this address names is not in this page${file ? `: ${file}` : ""}. `;
  if (!entry) return div("notice gone", start, "It was removed, or belongs to another report.");
  if (!entry.part) return div("notice gone", start, "It is outside the sample, and opens with: contextpilot view FILE");
  return div("notice gone", start, "Its file was written again. ", treeLink([entry], {}, "Open the new one."));
}

// The trees that the address names, and a notice for each that is gone.
async function detailOf(index) {
  const named = SIDES.filter((side) => addressed(side.tree));
  const present = named.filter((side) => isInPage(addressed(side.tree)));
  const notices = named.filter((side) => !present.includes(side)).map((side) => goneNotice(index, addressed(side.file)));
  if (/^#tree\d+(\/\d+)?$/.test(location.hash)) {
    notices.push(div("notice gone", "This address counts the trees of an earlier report, so it names none here."));
  }
  const views = await Promise.all(present.map((side) => treeView(addressed(side.tree), side, addressed(side.node))));
  if (!views.length && index.view === "tree") views.push(await treeView(index.part, SIDES[0]));
  const picker = index.systems && present[0] === SIDES[0] && comparePicker(index, addressed(SIDES[0].tree));
  const trees = views.length > 0 && div(views.length > 1 ? "compared" : "", views.map((view) => view.element));
  return { views, content: [notices, picker, trees] };
}

async function start() {
  const index = await unpack("index");
  const overview = div("stack", overviewOf(index));
  const detail = div("stack");
  const back = html("a", { class: "back" }, `← Back to the ${index.view}`);
  document.title = `${index.title} · ContextPilot`;
  document.body.append(
    html("header", {}, html("b", {}, "ContextPilot"), html("h1", {}, index.title), span("chip", index.view), back),
    html("main", {}, index.view === "tree" ? [overview, detail] : [detail, overview]));
  let scrolled = 0;
  let visits = 0;

  async function route() {
    const visit = ++visits;
    if (!overview.hidden) scrolled = scrollY;
    const { views, content } = await detailOf(index);
    if (visit !== visits) return;  // A later address came while these trees were unpacked.
    overview.hidden = views.length > 0 && index.view !== "tree";
    back.hidden = !overview.hidden;
    back.href = addressWith(NO_TREE);
    show(detail, content);
    scrollTo(0, detail.firstChild ? 0 : scrolled);
    for (const view of views) view.onShown();
  }

  addEventListener("hashchange", ({ oldURL, newURL }) => {
    if (addressWith(NO_TREE, oldURL) !== addressWith(NO_TREE, newURL)) show(overview, overviewOf(index));
    route();
  });
  history.scrollRestoration = "manual";
  await route();
  document.body.dataset.ready = "true";
}

addEventListener("unhandledrejection", ({ reason }) => {
  document.body.prepend(div("notice damaged", `This page could not be shown in full: ${reason}`));
});
start();
