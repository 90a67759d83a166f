// A results folder: the histogram of pass counts, the band, and every task.

const SHOWN_CHARS = 140;

function resultsView({ systems }) {
  const body = div("stack"), choose = (index) => show(body, systemView(systems[index]));
  choose(0);
  const picker = choice("Trials of", systems.map((system) => system.name), 0, choose);
  return [systems.length > 1 && div("controls", "Trials of the", picker), body];
}

function systemView(system) {
  const { trials, band, tasks, accuracy, finished } = system;
  const counted = tasks.filter((task) => task.counted);
  const binOf = (task) => (task.scored < trials ? "undecided" : task.passed);
  const inBand = (bin) => Boolean(band) && bin >= band[0] && bin <= band[1];
  const selected = finished ? "selected" : "in the band";
  const undecided = counted.filter((task) => binOf(task) === "undecided").length;

  function standing(task) {
    if (!task.counted) return span("chip", "not in the last run");
    if (binOf(task) === "undecided") return span("chip warn", "undecided");
    return inBand(task.passed) ? span("chip chosen", selected) : "";
  }

  const list = table([
    { name: "Task", by: (task) => task.id, cell: (task) => taskDetails(task, trials) },
    { name: "True answer", cell: (task) => div("answer", clip(task.truth, SHOWN_CHARS)) },
    { name: "Answers", cell: (task) => div("chips", task.trials.map((trial) => trialChip(trial, trials))) },
    { name: "Solved", right: true, by: (task) => task.passed, cell: (task) => `${task.passed} of ${task.scored}` },
    { name: "", cell: standing },
  ]);
  let bin = null, text = "";
  const chart = div("");
  const matches = (task) => [task.id, task.question, task.truth, task.category, ...task.trials.map((t) => t.answer)]
    .some((each) => each?.toLowerCase().includes(text));

  function update() {
    list.set(tasks.filter((task) => (bin === null || (task.counted && binOf(task) === bin)) && matches(task)));
    const bins = [...Array(trials + 1).keys(), ...(undecided ? ["undecided"] : [])].map((each) => ({
      label: each === "undecided" ? each : `${each} of ${trials}`,
      tasks: counted.filter((task) => binOf(task) === each).length,
      kind: [inBand(each) && "band", each === "undecided" && each, each === bin && "picked"].filter(Boolean).join(" "),
      pick() { bin = bin === each ? null : each; update(); },
    }));
    show(chart, histogram(bins));
  }

  update();
  const bandText = band && `solved ${band[0]} to ${band[1]} times in ${trials}`;
  return [
    tiles([
      [system.kind ?? "results", plural(counted.length, "task"), `${plural(trials, "trial")} each`],
      accuracy && ["Accuracy", percent(accuracy.value), `95% interval ${percent(accuracy.low)} to ${percent(accuracy.high)}`],
      band && [selected, plural(counted.filter((task) => inBand(binOf(task))).length, "task"), bandText],
      ["Undecided", plural(undecided, "task"), "a trial met an error or is missing"],
      system.model && ["Model", clip(system.model.replace(/^(sha256:.{10}).*/, "$1"), 40)],
    ]),
    !finished && div("notice", "This folder has no whole summary.csv: its run is in progress or was cut short."),
    card("Pass counts", `${band ? `blue is the band, ${bandText}; ` : ""}a click on a bar lists its tasks`, chart),
    card("Tasks", "a click on an answer opens its trial",
      div("controls", search("Id, question or answer", (typed) => { text = typed; update(); })), list.element),
  ];
}

function histogram(bins) {
  const most = largest(bins.map((bin) => bin.tasks), 1);
  return div("histogram", bins.map((bin) => {
    const bar = div("bar");
    bar.style.height = `${(120 * bin.tasks) / most}px`;
    return button([html("b", {}, count(bin.tasks)), bar, span("", bin.label)], bin.pick, { class: `bin ${bin.kind}` });
  }));
}

function trialChip(trial, trials) {
  const [kind, sign] = trial.failure ? ["warn", "!"] : trial.solved ? ["good", "✓"] : ["bad", "✗"];
  const label = `${sign} ${clip(trial.answer ?? `(${words(trial.stop_reason)})`, 36)}`;
  const attributes = { class: `chip ${trial.number < trials ? kind : ""}`, title: trial.file };
  return trial.part ? treeLink(trial.part, attributes, label) : html("span", attributes, label);
}

function taskDetails(task, trials) {
  const outcome = (trial) => [
    trial.failure ?? `${trial.solved ? "solved" : "not solved"}, reward ${signed(trial.reward)}`,
    words(trial.stop_reason), plural(trial.turns, "turn"), `peak ${plural(trial.peak, "token")}`,
    trial.number >= trials && "not counted",
  ].filter(Boolean).join(" · ");
  const describe = (trial) => [
    div("hint",
      trial.part ? treeLink(trial.part, {}, `Trial ${trial.number}`) : `${trial.file} (not in this page)`,
      ` · ${outcome(trial)}`),
    known(trial.answer) && html("pre", {}, trial.answer)];
  return html("details", { class: "task" },
    html("summary", {}, html("b", {}, clip(task.id, SHOWN_CHARS)), " ", span("hint", task.category),
      div("", clip(task.question, SHOWN_CHARS))),
    [["Id", task.id], ["Question", task.question], ["True answer", task.truth]].map(([name, text]) => (
      text.length > SHOWN_CHARS && [div("hint", name), html("pre", {}, text)])),
    task.trials.map(describe));
}
