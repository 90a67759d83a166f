// A run: its curves, and the list of its trees.

function curve({ steps, metrics }, name) {
  const values = metrics.find(([each]) => each === name)?.[1] ?? [];
  return values.map((value, index) => [steps[index], value]).filter(([, value]) => known(value));
}

function runView({ experiments, latest }) {
  const body = div("stack");
  if (!experiments.length) return div("empty", "This run has written no step yet.");
  const choose = (index) => show(body, experimentView(experiments[index], experiments));
  choose(latest);
  const picker = choice("Experiment", experiments.map((each) => each.name), latest, choose);
  const hint = span("hint", `${experiments.length} share this folder. The others' training curves are grey.`);
  return [experiments.length > 1 && div("controls", "Experiment", picker, hint), body];
}

function experimentView(experiment, all) {
  const { training, validation, trees } = experiment;
  const ofTraining = (name, each = experiment) => curve(each.training, `rollout/${name}`);
  const others = all.filter((each) => each !== experiment);

  const both = (name, options) => lineChart([
    { name: "training", colour: BLUE, points: ofTraining(name) },
    { name: "validation", colour: ORANGE, points: curve(validation, name) },
    ...others.map((each) => ({ name: each.name, colour: GREY, faint: true, points: ofTraining(name, each) })),
  ], options);

  function family(title, prefix, options) {
    const holder = div(""), splits = [[training, `rollout/${prefix}`], [validation, prefix]];
    function draw(index) {
      const [source, start] = splits[index];
      const series = source.metrics.filter(([name]) => name.startsWith(start)).map(([name], number) => (
        { name: words(name.slice(start.length)), colour: colour(number), points: curve(source, name) }));
      show(holder, lineChart(series, options));
    }
    const first = training.steps.length || !validation.steps.length ? 0 : 1;
    draw(first);
    return card([title, choice(title, ["training", "validation"], first, draw)], options.hint, holder);
  }

  const shares = { format: percent, include: [0, 1] };
  const thresholds = { format: count, include: [0], rules: thresholdRules(experiment.thresholds) };
  return [
    runTiles(experiment),
    !training.steps.length && div("notice", "No training step has ended yet."),
    div("charts",
      card("Reward", "mean of the initial rollouts", both("reward", { include: [0] })),
      card("Accuracy", null, both("accuracy", shares)),
      card("Context size", experiment.thresholds ? "mean peak, in tokens" : "mean peak; thresholds not recorded",
        both("peak_tokens", thresholds)),
      family("Tool use", "calls/", { include: [0], hint: "calls per episode" }),
      family("Stop reasons", "stop/", shares),
      card("Unscored share", "episodes lost to a service", both("unscored_share", { ...shares, include: [0, 0.1] })),
      card("Forced cleanups", "per episode", both("cleanups", { include: [0] })),
      card("Queries with signal", "some advantage is not 0", both("has_signal", shares)),
      anyMetric(experiment)),
    treeList(trees),
  ];
}

function runTiles({ name, method, training, validation, trees }) {
  function change(label, points, format) {
    if (!points.length) return null;
    const [[firstStep, first], [lastStep, last]] = [points[0], points.at(-1)];
    return points.length > 1
      ? [label, `${format(first)} → ${format(last)}`, `step ${firstStep} to ${lastStep}`]
      : [label, format(last), `step ${lastStep}`];
  }
  return tiles([
    ["Experiment", name, method],
    ["Steps", count(training.steps.at(-1) ?? 0), plural(trees.length, "saved tree")],
    change("Validation accuracy", curve(validation, "accuracy"), percent),
    change("Training reward", curve(training, "rollout/reward"), decimal),
    change("Peak context", curve(training, "rollout/peak_tokens"), count),
  ]);
}

function anyMetric({ training, validation }) {
  const metrics = [
    ...training.metrics.map(([name]) => ({ name, colour: BLUE, points: curve(training, name) })),
    ...validation.metrics.map(([name]) => ({ name: `val/${name}`, colour: ORANGE, points: curve(validation, name) })),
  ].sort((one, other) => one.name.localeCompare(other.name));
  const holder = div(""), draw = (index) => show(holder, lineChart(metrics.slice(index, index + 1), {}));
  const first = Math.max(0, metrics.findIndex(({ name }) => name === "actor/entropy"));
  draw(first);
  return card(["Any metric", choice("Metric", metrics.map(({ name }) => name), first, draw)], null, holder);
}

function treeList(trees) {
  const held = trees.filter((tree) => tree.part);
  const ofTraining = (tree, value) => (tree.split === "training" ? value : null);
  const list = table([
    numeric("Step", (tree) => tree.step),
    { name: "Split", by: (tree) => tree.split, cell: (tree) => tree.split },
    {
      name: "Task", by: (tree) => tree.task,
      cell: (tree) => (tree.part ? treeLink(tree.part, {}, clip(tree.task, 80) || NONE) : span("hint", tree.file)),
    },
    {
      name: "Solved", right: true, by: (tree) => (tree.scored ? tree.solved / tree.scored : null),
      cell: (tree) => (tree.part ? `${tree.solved} of ${tree.scored}` : NONE),
    },
    numeric("Reward", (tree) => tree.reward, signed),
    numeric("Branches", (tree) => ofTraining(tree, tree.branches)),
    numeric("Rows", (tree) => ofTraining(tree, tree.rows)),
    numeric("Signal", (tree) => ofTraining(tree, tree.signal), (has) => (known(has) ? (has ? "yes" : "no") : NONE)),
    numeric("Peak context", (tree) => tree.peak),
  ]);
  const groups = [
    ["All in this page", held],
    ...["training", "validation"].map((split) => [`Only ${split}`, held.filter((tree) => tree.split === split)]),
    ...(held.length < trees.length ? [["Not in this page", trees.filter((tree) => !tree.part)]] : []),
  ];
  let group = 0, text = "";
  const matches = (tree) => `${tree.task ?? ""} ${tree.file}`.toLowerCase().includes(text);
  const update = () => list.set(groups[group][1].filter(matches));
  update();
  return card("Trees", held.length < trees.length && `a sample: ${count(held.length)} of ${count(trees.length)}`,
    div("controls",
      choice("Trees", groups.map(([name]) => name), 0, (index) => { group = index; update(); }),
      search("Task or file", (typed) => { text = typed; update(); })),
    list.element);
}
