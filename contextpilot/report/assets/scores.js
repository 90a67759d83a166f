// The accuracies and costs of the agents and baselines: overall, by category and by document length.
// `scores` has those of all tasks, then those of each category. A pair names the two systems of a difference.

const interval = (estimate, format) => `${format(estimate.low)} to ${format(estimate.high)}`;
const pairName = (systems, [one, other]) => `${systems[one].name} less ${systems[other].name}`;
const capitalised = (name) => (["agent", "baseline"].includes(name) ? name[0].toUpperCase() + name.slice(1) : name);

function resultsTiles({ systems, pairs, scores: [{ accuracies, differences, f1 }] }) {
  const [agent] = systems;
  const bins = agent.tasks.filter((task) => task.counted).map((task) => binOf(agent, task));
  const tasksIn = (test) => plural(bins.filter(test).length, "task");
  const overlap = (index) => (known(f1[index]) ? `; F1 ${percent(f1[index])}` : "");
  const accuracyTile = (accuracy, index) => [
    systems.length > 1 ? `${systems[index].name}'s accuracy` : "Accuracy",
    percent(accuracy?.value),
    accuracy ? `95% interval ${interval(accuracy, percent)}${overlap(index)}` : "no trial is scored",
  ];
  const differenceTile = (difference, index) => difference && [
    `Difference, ${pairName(systems, pairs[index])}`,
    `${percentagePoints(difference.value)} points`,
    `95% interval ${interval(difference, percentagePoints)}, on ${plural(difference.paired, "paired task")}`,
  ];
  return tiles([
    [agent.kind ?? "results", plural(bins.length, "task"), `${plural(agent.trials, "trial")} each`],
    ...accuracies.map(accuracyTile),
    ...differences.map(differenceTile),
    agent.band && [bandName(agent), tasksIn((bin) => inBand(agent, bin)), bandText(agent)],
    [
      systems.length > 1 ? `Undecided for the ${agent.name}` : "Undecided",
      tasksIn((bin) => bin === UNDECIDED),
      "a trial met an error, was refused or is missing",
    ],
    agent.model && systems.every((system) => system.model === agent.model)
      && ["Model", clip(agent.model.replace(/^(sha256:.{10}).*/, "$1"), 40)],
  ]);
}

function estimated(name, estimateOf, format) {
  const cell = (row) => [format(estimateOf(row)?.value), estimateOf(row) && div("hint", interval(estimateOf(row), format))];
  return { name, right: true, by: (row) => estimateOf(row)?.value, cell };
}

const accuracyColumns = (systems) => systems.map((system, index) => (
  estimated(capitalised(system.name), (row) => row.accuracies[index], percent)));

function categoryTable({ systems, pairs, scores }) {
  const differenceName = (pair) => (pairs.length > 1 ? pairName(systems, pair) : "Difference");
  const list = table([
    { name: "Category", by: (row) => row.category, cell: (row) => row.category ?? html("b", {}, "All") },
    numeric("Tasks", (row) => row.tasks),
    ...accuracyColumns(systems),
    ...pairs.map((pair, index) => estimated(differenceName(pair), (row) => row.differences[index], percentagePoints)),
    ...(pairs.length === 1 ? [numeric("Paired", (row) => row.differences[0]?.paired ?? 0)] : []),
  ]);
  list.set(scores);
  const hint = `with 95% intervals${pairs.length ? "; a difference is in points, on the tasks that both scored" : ""}`;
  return card("Accuracy by category", hint, list.element);
}

function lengthCards({ systems, lengths }) {
  // The lengths double, so the axis counts doublings.
  const axis = { unit: "length", nameOf: (doublings) => count(1000 * 2 ** doublings) };
  const series = (valueOf) => systems.map(({ name }, index) => (
    { name, colour: colour(index), points: lengths.map((row) => [Math.log2(row.length / 1000), valueOf(row, index)]) }));
  const accuracies = series((row, index) => row.accuracies[index]?.value ?? null);
  const costs = series((row, index) => row.tokens[index]);
  const list = table([
    numeric("Document tokens, about", (row) => row.length),
    numeric("Tasks", (row) => row.tasks),
    ...accuracyColumns(systems),
    ...systems.map(({ name }, index) => numeric(`Tokens of ${name}`, (row) => row.tokens[index])),
  ]);
  list.set(lengths);
  return [
    div("charts",
      card("Accuracy by length", "the document's, in tokens", lineChart(accuracies, { ...axis, ...SHARES })),
      card("Cost by length", "tokens of a trial, in all prompts and replies",
        lineChart(costs, { ...axis, format: count, include: [0] }))),
    card("By document length", "accuracy with its 95% interval, and the mean tokens of a trial", list.element),
  ];
}
