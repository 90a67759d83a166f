// A run: its curves, and the list of its trees.

const SPLITS = ["training", "validation"];
const SHARES = { format: percent, include: [0, 1] };
// Both splits have the metrics of episodes, each under its own prefix, as in the tracker.
const PREFIXES = { training: "rollout/", validation: "val/" };

// A metric's [step, value] for every step of a split. The value is null where the step has none.
function curve(experiment, split, name) {
  const { steps, metrics } = experiment[split];
  const values = metrics.find(([each]) => each === name)?.[1] ?? [];
  return values.map((value, index) => [steps[index], value]);
}

function allMetrics(experiment) {
  const metrics = SPLITS.flatMap((split) => experiment[split].metrics.map(([name]) => ({ split, name })));
  return metrics.sort((one, other) => one.name.localeCompare(other.name));
}

function runView({ experiments, latest }) {
  if (!experiments.length) return div("empty", "This run has written no step yet.");
  const names = experiments.map((each) => each.name);
  const body = div("stack");
  const draw = () => show(body, experimentView(experiments[names.indexOf(picker.value())], experiments));

  function onChange() {
    remember({ page: null });
    draw();
  }

  const picker = choice("Experiment", "experiment", names, onChange, { initial: names[latest] });
  const wanted = addressed("experiment");
  const hint = span("hint", `${experiments.length} share this page. The others' curves are thin.`);
  draw();
  return [
    wanted && !names.includes(wanted) && div("notice gone", `This page has no experiment named ${wanted}.`),
    experiments.length > 1 && div("controls", "Experiment", picker.element, hint),
    body,
  ];
}

// The given metrics of every experiment. Alone, an experiment's splits differ by colour; else by their dashes.
function comparedSeries(chosen, experiments, metrics) {
  const isAlone = experiments.length === 1;
  return experiments.flatMap((experiment, index) => metrics.map(({ split, name }) => ({
    name: isAlone ? split : `${experiment.name}, ${split}`,
    metric: isAlone ? name : `${name} of ${experiment.name}`,
    colour: isAlone ? colour(SPLITS.indexOf(split)) : colour(index),
    dashed: !isAlone && split === "validation",
    thin: experiment !== chosen,
    points: curve(experiment, split, name),
  })));
}

function experimentView(experiment, experiments) {
  function chart(title, hint, name, options) {
    const metrics = SPLITS.map((split) => ({ split, name: PREFIXES[split] + name }));
    return card(title, hint, lineChart(comparedSeries(experiment, experiments, metrics), options));
  }

  const isLogged = (name) => curve(experiment, "training", `rollout/${name}`).length > 0;
  const sizeHint = `mean of the episodes' peaks${experiment.thresholds ? ", in tokens" : "; thresholds not recorded"}`;
  const sizes = { format: count, include: [0], rules: thresholdRules(experiment.thresholds) };
  return [
    runTiles(experiment),
    !experiment.training.steps.length && div("notice", "No training step has ended yet."),
    nonFiniteNotice(experiment),
    div("charts",
      chart("Reward", "mean of the initial rollouts", "reward", { include: [0] }),
      chart("Accuracy", null, "accuracy", SHARES),
      chart("Context size", sizeHint, "peak_tokens", sizes),
      familyChart(experiment, "Tool use", "calls per episode", "calls", { include: [0] }),
      familyChart(experiment, "Stop reasons", null, "stop", SHARES),
      chart("Unscored share", "a service failed or refused", "unscored_share", { ...SHARES, include: [0, 0.1] }),
      chart("Forced cleanups", "per episode", "cleanups", { include: [0] }),
      chart("Queries with signal", "some advantage is not 0", "has_signal", SHARES),
      isLogged("sync_gap") && chart("Sync gap", "0 when the sampler has the trainer's weights", "sync_gap", { include: [0] }),
      isLogged("prefix_cache_hit_rate") && chart("Prefix cache hit rate", null, "prefix_cache_hit_rate", SHARES),
      anyMetricChart(experiment, experiments)),
    treeList(experiment.trees),
  ];
}

// Most metrics have no chart until they are chosen, so one that is not finite is also named at the top.
function nonFiniteNotice(experiment) {
  const faults = allMetrics(experiment).flatMap(({ split, name }) => nonFiniteSteps(name, curve(experiment, split, name)));
  return listNotice("faults", "Metrics that are not finite", faults);
}

// The metrics of one split that share a prefix, such as each tool's calls.
function familyChart(experiment, title, hint, family, options) {
  const holder = div("");

  function draw() {
    const split = picker.value();
    const prefix = `${PREFIXES[split]}${family}/`;
    const names = experiment[split].metrics.map(([name]) => name).filter((name) => name.startsWith(prefix));
    const series = names.map((name, index) => (
      { name: words(name.slice(prefix.length)), metric: name, colour: colour(index), points: curve(experiment, split, name) }));
    show(holder, lineChart(series, options));
  }

  const initial = SPLITS.find((split) => experiment[split].steps.length);
  const picker = choice(title, family, SPLITS, draw, { initial });
  draw();
  return card([title, picker.element], hint, holder);
}

function anyMetricChart(experiment, experiments) {
  const metrics = new Map(allMetrics(experiment).map((metric) => [metric.name, metric]));
  const holder = div("");

  function draw() {
    const chosen = metrics.size ? [metrics.get(picker.value())] : [];
    show(holder, lineChart(comparedSeries(experiment, experiments, chosen)));
  }

  const picker = choice("Metric", "metric", [...metrics.keys()], draw, { initial: "actor/entropy" });
  draw();
  return card(["Any metric", picker.element], null, holder);
}

function runTiles(experiment) {
  const { name, method, training, trees } = experiment;
  const steps = training.steps.at(-1) ?? 0;

  // From the metric's first value to its last, which may be from well before the run's last step.
  function change(label, split, metric, format) {
    const points = curve(experiment, split, metric).filter(([, value]) => known(value));
    if (!points.length) return null;
    const ends = [...new Set([points[0], points.at(-1)])];
    const since = ends.at(-1)[0] < steps ? "; no value since" : "";
    const values = ends.map(([, value]) => format(value));
    return [label, values.join(" → "), `step ${ends.map(([step]) => step).join(" to ")}${since}`];
  }

  return tiles([
    ["Experiment", name, method],
    ["Steps", count(steps), plural(trees.length, "saved tree")],
    change("Validation accuracy", "validation", "val/accuracy", percent),
    change("Training reward", "training", "rollout/reward", decimal),
    peakTile(trees),
  ]);
}

// The metrics hold only means, so the largest prompt comes from the trees. A sample gives a lower bound.
function peakTile(trees) {
  const held = trees.filter((tree) => tree.part);
  if (!held.length) return null;
  const peak = largest(held.map((tree) => tree.peak));
  const { step } = held.find((tree) => tree.peak === peak);
  return held.length < trees.length
    ? ["Peak context", `at least ${count(peak)}`, `tokens; the largest prompt in the sample, at step ${step}`]
    : ["Peak context", count(peak), `tokens; the largest prompt in the saved trees, at step ${step}`];
}

function treeList(trees) {
  const held = trees.filter((tree) => tree.part);
  const ofTraining = (field) => (tree) => (tree.split === "training" ? tree[field] : null);
  const list = table([
    numeric("Step", (tree) => tree.step),
    { name: "Split", by: (tree) => tree.split, cell: (tree) => tree.split },
    {
      name: "Task", by: (tree) => tree.task,
      cell: (tree) => (tree.part ? treeLink([tree], {}, clip(tree.task, 80) || NONE) : span("hint", tree.file)),
    },
    {
      name: "Solved", right: true, by: (tree) => (tree.scored ? tree.solved / tree.scored : null),
      cell: (tree) => (tree.part ? `${tree.solved} of ${tree.scored}` : NONE),
    },
    numeric("Reward", (tree) => tree.reward, signed),
    numeric("Branches", ofTraining("branches")),
    numeric("Rows", ofTraining("rows")),
    numeric("Signal", ofTraining("signal"), (has) => (known(has) ? (has ? "yes" : "no") : NONE)),
    numeric("Peak context", (tree) => tree.peak),
  ], { inAddress: true });

  const groups = { "All in this page": held };
  for (const split of SPLITS) groups[`Only ${split}`] = held.filter((tree) => tree.split === split);
  if (held.length < trees.length) groups["Not in this page"] = trees.filter((tree) => !tree.part);
  const group = choice("Trees", "trees", Object.keys(groups), update);
  const search = searchBox("Task or file", update);
  const counter = span("hint counter");

  function update() {
    const listed = groups[group.value()].filter((tree) => search.matches([tree.task, tree.file]));
    list.set(listed);
    show(counter, `${count(listed.length)} of ${plural(trees.length, "tree")}`);
  }

  update();
  return card("Trees", held.length < trees.length && `a sample: ${count(held.length)} of ${count(trees.length)}`,
    div("controls", group.element, search.element, counter), list.element);
}
