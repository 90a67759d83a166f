// What follows from a tree's links. No drawing here.

function prepareTree(tree) {
  tree.nodes.forEach((node, id) => {
    const parent = tree.nodes[node.parent];
    node.id = id;
    node.depth = parent ? parent.depth + 1 : 0;
    // The system message and the question are messages 0 and 1.
    node.messageId = parent ? parent.messageId + 1 + parent.results.length : 2;
    node.tool = node.calls[0]?.[0];
  });
  let branches = 0;
  tree.episodes.forEach((episode, number) => {
    episode.number = number;
    episode.last = tree.nodes[episode.last_node];
    episode.turns = pathTo(tree, episode.last).filter((node) => node.episode === number);
    episode.from = tree.nodes[episode.resamples];
    episode.name = episode.from ? `branch ${++branches}` : tree.label ?? `rollout ${number + 1}`;
    if (episode.samples && episode.samples !== 1) episode.name += ` ×${Number(episode.samples.toPrecision(2))}`;
  });
  for (const segment of tree.segments) {
    segment.turns = pathTo(tree, tree.nodes[segment.node]).filter((node) => node.id >= segment.first_node);
    segment.turns.forEach((node, index) => {
      node.segment = segment;
      node.advantage = segment.turn_advantages[index] ?? segment.advantage;
    });
  }
  return tree;
}

function pathTo(tree, last) {
  const path = [];
  for (let node = last; node; node = tree.nodes[node.parent]) path.push(node);
  return path.reverse();
}

// Each rollout, then its branches. The latest fork comes first, so that no line crosses a row.
function episodesInOrder(tree) {
  const withBranches = (episode) => [episode, ...tree.episodes
    .filter((each) => each.from?.episode === episode.number)
    .sort((one, other) => other.from.depth - one.from.depth)
    .flatMap(withBranches)];
  return tree.episodes.filter((episode) => !episode.from).flatMap(withBranches);
}

// The turn's prompt as token ids, and how many of them begin the turn before it too.
function promptIds(tree, node) {
  let earlier = [], ids = [];
  for (const turn of pathTo(tree, node)) {
    ids = [];
    for (const [start, stop, added] of tree.prompts[turn.id]) ids = ids.concat(earlier.slice(start, stop), added);
    if (turn !== node && ids.length) earlier = ids.concat(tree.outputs[turn.id]);
  }
  let shared = 0;
  while (shared < ids.length && ids[shared] === earlier[shared]) shared++;
  return { ids, shared };
}

// The messages that earlier turns edited, each with its latest edit.
function editsBefore(tree, node) {
  const before = pathTo(tree, node).slice(0, -1), edits = new Map();
  for (const by of before.filter((turn) => turn.edit)) {
    const id = by.edit.message, owner = before.findLast((turn) => turn.messageId <= id);
    if (!owner) continue;
    const isTurn = owner.messageId === id;
    const original = isTurn ? turnText(owner) : owner.results[id - owner.messageId - 1];
    edits.set(id, { id, kind: by.edit.kind, by, owner, isTurn, original });
  }
  return [...edits.values()].sort((one, other) => one.id - other.id);
}

function turnText(node) {
  const calls = node.calls.map(([name, args]) => `${name}(${args})`);
  return [node.reasoning && `(reasoning) ${node.reasoning}`, node.content, ...calls].filter(Boolean).join("\n");
}

const turnName = (node) => `turn ${node.depth + 1}`;
