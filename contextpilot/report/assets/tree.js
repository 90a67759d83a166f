// A tree: its branches, its context sizes, its rows, and beside them the turn that was clicked.

// `side` has the tree's keys in the address, and `nodeId` is the turn that the address names, if any.
async function treeView(part, side, nodeId) {
  const tree = prepareTree(await unpack(part));
  const vocabulary = tree.vocabulary && (await vocabularyNamed(tree.vocabulary));
  const diagram = branchDiagram(tree, pick);
  const hint = `click a turn${tree.segments.length ? "; a bar is a kept row, with its advantage" : ""}`;
  const episodes = card("Episodes", hint, diagram.element);
  const panel = html("section", { class: "card panel" });
  const sizes = div("");
  const named = tree.nodes.find((node) => String(node.id) === nodeId);
  const first = named ?? tree.episodes[0].last;

  function pick(node) {
    remember({ [side.tree]: part, [side.file]: tree.file, [side.node]: node.id });
    draw(node);
    focusOn(node);
    bringIntoView();
  }

  function draw(node) {
    const episode = tree.episodes[node.episode];
    const step = (label, to) => button(label, () => pick(to), { disabled: !to && "" });
    const next = episode.turns.find((each) => each.parent === node.id);
    const up = button("↑ Episodes", () => episodes.scrollIntoView(), { class: "up" });
    show(sizes, contextChart(tree, node, pick));
    show(panel,
      html("h2", {}, `${episode.name}, ${turnName(node)}`, span("hint", `node ${node.id}`),
        span("steps", up, step("← Earlier", tree.nodes[node.parent]), step("Later →", next))),
      turnView(tree, vocabulary, node));
  }

  // Marks the turn's box, and scrolls to the end of its prompt, which is the newest part.
  function focusOn(node) {
    const prompt = panel.querySelector(".prompt, .messages");
    diagram.mark(node);
    panel.scrollTop = 0;
    prompt.scrollTop = prompt.scrollHeight;
  }

  // In a wide window the panel stays in view by itself. In a narrow one it lies under the episodes.
  function bringIntoView() {
    if (getComputedStyle(panel).position === "sticky") return;
    const prompt = panel.querySelector(".prompt, .messages");
    if (panel.getBoundingClientRect().top < 0 || prompt.getBoundingClientRect().bottom > innerHeight) {
      panel.scrollIntoView();
      prompt.scrollIntoView({ block: "nearest" });
    }
  }

  function onShown() {
    focusOn(first);
    if (named) bringIntoView();
  }

  draw(first);
  const sizeHint = tree.thresholds ? "prompt tokens, turn by turn" : "prompt tokens; no thresholds are recorded";
  const element = div("tree",
    div("stack",
      known(nodeId) && !named && div("notice gone", `This tree has no node ${nodeId}.`),
      taskCard(tree),
      episodes,
      div("stack later",
        card("Context size", sizeHint, sizes),
        tree.segments.length > 0 && card("Kept rows", null, segmentTable(tree, pick)))),
    panel);
  return { element, onShown };
}

function taskCard(tree) {
  const branches = tree.episodes.filter((episode) => episode.from).length;
  const rollouts = tree.episodes.reduce((sum, each) => sum + (each.samples ?? !each.from), 0);
  const facts = [
    !tree.label && plural(Math.round(rollouts), "rollout"),
    branches > 0 && plural(branches, "branch", "branches"),
    tree.segments.length > 0 && plural(tree.segments.length, "kept row"),
    `peak context ${plural(tree.peak, "token")}`,
    tree.file,
  ];
  return card([tree.task, tree.label && `, ${tree.label}`].filter(Boolean).join(""), facts.filter(Boolean).join(" · "),
    div("question", tree.question),
    div("question", span("hint", "True answer "), html("b", {}, tree.truth || NONE)));
}

function segmentTable(tree, onPick) {
  const turns = ({ turns }) => [...new Set([turns[0], turns.at(-1)])].map((node) => node.depth + 1).join("–");
  const episode = (segment) => tree.episodes[segment.turns.at(-1).episode];
  const list = table([
    { name: "Episode", by: (segment) => episode(segment).number, cell: (segment) => episode(segment).name },
    { name: "Turns", cell: turns },
    numeric("Prompt tokens", (segment) => segment.turns[0].tokens_before),
    numeric("Trained tokens", (segment) => segment.turns.reduce((sum, node) => sum + node.sampled, 0)),
    numeric("Reward", (segment) => segment.reward, signed),
    numeric("Advantage", (segment) => segment.advantage, signed),
  ], { onOpen: (segment) => onPick(segment.turns.at(-1)) });
  list.set(tree.segments);
  return list.element;
}
