// A tree: its branches, its context sizes, its rows, and beside them the turn that was clicked.

async function treeView(part, firstNode) {
  const tree = prepareTree(await unpack(part));
  const vocabulary = tree.vocabulary && (await vocabularyNamed(tree.vocabulary));
  const panel = html("section", { class: "card panel" }), sizes = div(""), diagram = branchDiagram(tree, pick);

  function pick(node) {
    history.replaceState(null, "", `#${part}/${node.id}`);
    draw(node);
    toEnd();
  }

  function draw(node) {
    const episode = tree.episodes[node.episode];
    const step = (label, to) => button(label, () => pick(to), { disabled: !to && "" });
    const next = episode.turns.find((each) => each.parent === node.id);
    diagram.mark(node);
    show(sizes, contextChart(tree, node, pick));
    show(panel,
      html("h2", {}, `${episode.name}, ${turnName(node)}`, span("hint", `node ${node.id}`),
        span("steps", step("← Earlier", tree.nodes[node.parent]), step("Later →", next))),
      turnView(tree, vocabulary, node));
  }

  // The newest part of a prompt is its end.
  function toEnd() {
    const text = panel.querySelector(".prompt, .messages");
    text.scrollTop = text.scrollHeight;
  }

  draw(tree.nodes[firstNode] ?? tree.episodes[0].last);
  const branches = tree.episodes.filter((episode) => episode.from).length;
  const facts = [
    plural(tree.episodes.length - branches, "rollout"),
    branches > 0 && plural(branches, "branch", "branches"),
    tree.segments.length > 0 && plural(tree.segments.length, "kept row"),
    tree.file,
  ];
  const element = div("tree",
    div("stack",
      card(tree.task, facts.filter(Boolean).join(" · "),
        div("question", tree.question), div("question", span("hint", "True answer "), html("b", {}, tree.truth || NONE))),
      card("Episodes", `click a turn${tree.segments.length ? "; a bar is a kept row, with its advantage" : ""}`,
        diagram.element),
      card("Context size", tree.thresholds ? "prompt tokens, turn by turn" : "prompt tokens; no thresholds are recorded",
        sizes),
      tree.segments.length > 0 && card("Kept rows", null, segmentTable(tree, pick))),
    panel);
  return { element, toEnd };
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
  ], (segment) => onPick(segment.turns.at(-1)));
  list.set(tree.segments);
  return list.element;
}
