// The address holds all that the reader chose, so that a reload, the back button and a passed-on link keep it:
// #experiment=first&search=lantern&tree=tree-1f0c…&file=trajectories/….json&node=5

// The keys of the open tree, and of the one that it is compared with.
const SIDES = [
  { tree: "tree", file: "file", node: "node" },
  { tree: "tree2", file: "file2", node: "node2" },
];
const NO_TREE = Object.fromEntries(SIDES.flatMap(Object.values).map((name) => [name, null]));

const parametersOf = (url) => new URLSearchParams(new URL(url).hash.slice(1));
const addressed = (name) => parametersOf(location.href).get(name);

// A change to null or to "" removes its key.
function addressWith(changes, url = location.href) {
  const merged = { ...Object.fromEntries(parametersOf(url)), ...changes };
  const kept = Object.entries(merged).filter(([, value]) => known(value) && value !== "");
  return `#${new URLSearchParams(kept)}`.replaceAll("%2F", "/");
}

// Changes the address in place, with no new entry in the history.
function remember(changes) {
  history.replaceState(null, "", addressWith(changes));
}

// The changes that open one tree, or two side by side. An entry is a tree or a trial as the index lists it.
function opening(entries) {
  const changes = { ...NO_TREE };
  entries.forEach(({ part, file }, index) => {
    changes[SIDES[index].tree] = part;
    changes[SIDES[index].file] = file;
  });
  return changes;
}

function treeLink(entries, attributes, ...children) {
  // The reader may have chosen more since the link was drawn.
  const refresh = () => link.setAttribute("href", addressWith(opening(entries)));
  const link = html("a", { ...attributes, onclick: refresh, onpointerdown: refresh }, children);
  refresh();
  return link;
}
