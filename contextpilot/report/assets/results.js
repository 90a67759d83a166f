// A results folder: the histogram of pass counts, the band, and every task.

const SHOWN_CHARS = 140;
const UNDECIDED = "undecided";

const truthOf = (task) => [task.truth, ...(task.other_answers ?? [])].join("; or ");
// A task's bar in the histogram.
const binOf = (system, task) => (task.scored < system.trials ? UNDECIDED : task.passed);
const inBand = ({ band }, bin) => Boolean(band) && bin >= band[0] && bin <= band[1];
const bandName = (system) => (system.finished ? "selected" : "in the band");
const bandText = ({ band, trials }) => `solved ${band[0]} to ${band[1]} times in ${trials}`;

function resultsView(index) {
  const { systems, scores, lengths } = index;
  const names = systems.map((system) => system.name);
  const body = div("stack");
  const draw = () => show(body, systemView(systems[names.indexOf(picker.value())]));

  function onChange() {
    remember({ page: null, bin: null });
    draw();
  }

  const picker = choice("Trials of", "system", names, onChange);
  draw();
  return [
    resultsTiles(index),
    systems.filter((system) => !system.finished).map((system) => (
      div("notice", `The ${system.name}'s run has no whole summary.csv: it is in progress or was cut short.`))),
    scores.length > 1 && categoryTable(index),
    lengths.length > 1 && lengthCards(index),
    systems.length > 1 && div("controls", "Trials of the", picker.element),
    body,
  ];
}

function systemView(system) {
  const { trials, band, tasks } = system;
  const list = taskTable(system);
  const chart = div("histogram");
  const scope = span("hint");
  const counter = span("hint counter");

  const sizes = new Map();
  for (const { category } of tasks) if (category) sizes.set(category, (sizes.get(category) ?? 0) + 1);
  const text = (name) => (name ? `${name} (${count(sizes.get(name))})` : `All categories (${count(tasks.length)})`);
  const category = choice("Category", "category", ["", ...[...sizes.keys()].sort()], update, { text });
  const search = searchBox("Id, question or answer", update);
  const answersOf = (task) => task.trials.map((trial) => trial.answer);
  const matches = (task) => search.matches([task.id, task.question, truthOf(task), ...answersOf(task)]);

  function pick(bin) {
    remember({ bin: addressed("bin") === String(bin) ? null : bin });
    update();
  }

  function update() {
    const inCategory = tasks.filter((task) => !category.value() || task.category === category.value());
    const tasksOf = (bin) => inCategory.filter((task) => task.counted && binOf(system, task) === bin);
    const bins = [...Array(trials + 1).keys(), UNDECIDED]
      .map((bin) => ({ bin, label: bin === UNDECIDED ? bin : `${bin} of ${trials}`, tasks: tasksOf(bin) }))
      .filter((each) => each.bin !== UNDECIDED || each.tasks.length);
    const picked = bins.find((each) => String(each.bin) === addressed("bin"));
    const listed = (picked?.tasks ?? inCategory).filter(matches);
    list.set(listed);
    show(chart, histogramBars(system, bins, picked, pick));
    show(scope, category.value() && `in the category ${category.value()}`);
    show(counter, `${count(listed.length)} of ${plural(tasks.length, "task")}`, picked && `, from the bar “${picked.label}”`);
  }

  update();
  const hint = `${band ? `blue is the band, ${bandText(system)}; ` : ""}a click on a bar lists its tasks`;
  return [
    card(["Pass counts", scope], hint, scroller(chart)),
    card("Tasks", "a click on an answer opens its trial",
      div("controls", sizes.size > 0 && category.element, search.element, counter), list.element),
  ];
}

function histogramBars(system, bins, picked, onPick) {
  const most = largest(bins.map((each) => each.tasks.length), 1);
  return bins.map((each) => {
    const bar = div("bar");
    bar.style.height = `${(120 * each.tasks.length) / most}px`;
    const kind = each.bin === UNDECIDED ? UNDECIDED : inBand(system, each.bin) ? "band" : "";
    const content = [html("b", {}, count(each.tasks.length)), bar, span("", each.label)];
    return button(content, () => onPick(each.bin), { class: `bin ${kind} ${each === picked ? "picked" : ""}` });
  });
}

function taskTable(system) {
  function standing(task) {
    if (!task.counted) return span("chip", "not in the last run");
    if (binOf(system, task) === UNDECIDED) return span("chip warn", UNDECIDED);
    return inBand(system, task.passed) ? span("chip chosen", bandName(system)) : "";
  }

  const answers = (task) => div("chips", task.trials.map((trial) => trialChip(trial, system.trials)), compareLink(task));
  return table([
    { name: "Task", by: (task) => task.id, cell: (task) => taskDetails(task, system.trials) },
    { name: "True answer", cell: (task) => div("answer", clip(truthOf(task), SHOWN_CHARS)) },
    { name: "Answers", cell: answers },
    { name: "Solved", right: true, by: (task) => task.passed, cell: (task) => `${task.passed} of ${task.scored}` },
    { name: "", cell: standing },
  ], { inAddress: true });
}

function compareLink({ trials }) {
  const pair = [true, false].map((solved) => trials.find((trial) => trial.part && trial.solved === solved));
  return pair.every(Boolean) && treeLink(pair, { class: "compare", title: "A right and a wrong trial" }, "compare");
}

function trialOutcome(trial) {
  const sign = trial.failure ? "!" : trial.solved ? "✓" : "✗";
  return `${sign} ${clip(trial.answer ?? `(${trial.refused ? "refused" : words(trial.stop_reason)})`, 36)}`;
}

function trialChip(trial, trials) {
  const kind = trial.failure ? "warn" : trial.solved ? "good" : "bad";
  const attributes = { class: `chip ${trial.number < trials ? kind : ""}`, title: trial.file };
  return trial.part ? treeLink([trial], attributes, trialOutcome(trial)) : html("span", attributes, trialOutcome(trial));
}

function taskDetails(task, trials) {
  function describe(trial) {
    const facts = [
      trial.failure ?? `${trial.solved ? "solved" : "not solved"}, reward ${signed(trial.reward)}`,
      !trial.refused && words(trial.stop_reason),
      plural(trial.turns, "turn"),
      `peak ${plural(trial.peak, "token")}`,
      trial.number >= trials && "not counted",
    ];
    const name = trial.part ? treeLink([trial], {}, `Trial ${trial.number}`) : `${trial.file} (not in this page)`;
    const answer = known(trial.answer) && html("pre", {}, trial.answer);
    return [div("hint", name, ` · ${facts.filter(Boolean).join(" · ")}`), answer];
  }

  const texts = [["Id", task.id], ["Question", task.question], ["True answer", truthOf(task)]];
  const clipped = texts.filter(([, text]) => text.length > SHOWN_CHARS);
  return html("details", { class: "task" },
    html("summary", {}, html("b", {}, clip(task.id, SHOWN_CHARS)), " ", span("hint", task.category),
      div("", clip(task.question, SHOWN_CHARS))),
    clipped.map(([name, text]) => [div("hint", name), html("pre", {}, text)]),
    task.trials.map(describe));
}

// The list that opens another trial of the same task, of any system, beside the one that is open.
function comparePicker({ systems }, part) {
  const task = systems.flatMap((system) => system.tasks).find((each) => each.trials.some((trial) => trial.part === part));
  const others = new Map([["", "none"]]);
  const files = new Map();
  for (const system of systems) {
    for (const trial of system.tasks.find((each) => each.id === task?.id)?.trials ?? []) {
      if (!trial.part || trial.part === part) continue;
      const kind = system.name === "agent" ? "trial" : `${system.name} trial`;
      others.set(trial.part, `${kind} ${trial.number}: ${trialOutcome(trial)}`);
      files.set(trial.part, trial.file);
    }
  }
  const [, side] = SIDES;
  const option = ([value, text]) => html("option", { value, selected: value === addressed(side.tree) && "" }, text);

  function onchange({ target: { value } }) {
    location.hash = addressWith({ [side.tree]: value, [side.file]: files.get(value), [side.node]: null });
  }

  const select = html("select", { "aria-label": "Compare with", onchange }, [...others].map(option));
  return files.size > 0 && div("controls", "Compare with", select);
}
