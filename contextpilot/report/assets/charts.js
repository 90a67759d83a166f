// Line charts.

const PALETTE = [
  "#2563eb", "#ea7a17", "#0f9d8a", "#9356d6", "#d6336c", "#6b8e23", "#0ea5e9", "#a16207", "#64748b",
  "#db77c0", "#1e3a8a", "#b91c1c", "#14532d", "#c9a400", "#581c87", "#5eb0a0", "#7c2d12", "#94a3b8",
];
const [BLUE, ORANGE] = PALETTE;
const [GREEN, RED, AMBER, GREY] = ["#15803d", "#c62828", "#8a6d00", "#aab2bf"];
const colour = (index) => PALETTE[index % PALETTE.length];
const swatch = (fill) => svg("svg", { width: 10, height: 10 }, svg("rect", { width: 10, height: 10, rx: 2, fill }));
const dashes = (stroke) =>
  svg("svg", { width: 14, height: 10 }, svg("line", { class: "rule", x2: 14, y1: 5, y2: 5, stroke }));
const key = (fill, ...label) => span("key", swatch(fill), label);

function ticks(low, high, most, whole) {
  const rough = (high - low) / most, power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(whole ? 1 : 0, power * [1, 2, 5, 10].find((factor) => factor * power >= rough));
  const first = Math.ceil(low / step - 1e-9), last = Math.floor(high / step + 1e-9);
  return Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
}

function extent(values) {
  const low = -largest(values.map((value) => -value)), high = largest(values);
  return high - low > 1e-9 * Math.abs(high) ? [low, high] : [low, high + Math.max(1, Math.abs(high))];
}

function thresholdRules(thresholds) {
  if (!thresholds) return [];
  const [cleanup, stop] = thresholds;
  return [{ y: cleanup, name: "cleanup", colour: AMBER }, { y: stop, name: "stop", colour: RED }];
}

// A series is {name, colour, points: [[x, y]], faint?}. `decorate(x, y)` draws more, given the two scales.
function lineChart(series, { format = decimal, include = [], rules = [], unit = "step", size = [440, 190], decorate }) {
  series = series.filter((each) => each.points.length);
  if (!series.length) return div("empty", "No value yet.");
  const [width, height] = size, left = 48, right = width - 12, top = 10, bottom = height - 22;
  const points = series.flatMap((each) => each.points);
  const [xLow, xHigh] = extent(points.map(([x]) => x));
  const [yLow, yHigh] = extent([...points.map(([, y]) => y), ...include, ...rules.map((rule) => rule.y)]);
  const x = (value) => left + 8 + ((value - xLow) / (xHigh - xLow)) * (right - left - 16);
  const y = (value) => bottom - 4 - ((value - yLow) / (yHigh - yLow)) * (bottom - top - 8);
  const across = (value, attributes) => svg("line", { x1: left, x2: right, y1: y(value), y2: y(value), ...attributes });

  function line({ points, colour, faint, name }) {
    const dots = points.length <= (faint ? 1 : 40) ? points : [];
    return svg("g", { class: faint ? "series faint" : "series" },
      svg("title", {}, name),
      svg("polyline", { points: points.map(([a, b]) => `${x(a)},${y(b)}`).join(" "), stroke: colour }),
      dots.map(([a, b]) => svg("circle", { cx: x(a), cy: y(b), r: 2.4, fill: colour })));
  }

  const named = series.filter((each) => !each.faint), legend = div("legend");
  const cursor = svg("line", { class: "cursor", y1: top, y2: bottom, visibility: "hidden" });

  // The legend doubles as the readout: each series' value under the pointer, or else its last.
  function read(at) {
    const value = (each) => (known(at) ? each.points.find(([a]) => a === at) : each.points.at(-1))?.[1];
    fill(cursor, known(at) ? { x1: x(at), x2: x(at), visibility: "visible" } : { visibility: "hidden" }, []);
    show(legend,
      named.map((each) => key(each.colour, each.name, html("b", {}, format(value(each))))),
      rules.map((rule) => span("key", dashes(rule.colour), rule.name, html("b", {}, format(rule.y)))),
      span("hint", known(at) ? `${unit} ${at}` : "latest"));
  }

  function onmousemove(event) {
    const box = plot.getBoundingClientRect(), pointer = ((event.clientX - box.left) * width) / box.width;
    const nearer = (best, [a]) => (Math.abs(x(a) - pointer) < Math.abs(x(best) - pointer) ? a : best);
    read(points.reduce(nearer, xLow));
  }

  const plot = svg("svg", { class: "plot", viewBox: `0 0 ${width} ${height}`, onmousemove, onmouseleave: () => read() },
    ticks(yLow, yHigh, 5).map((value) => [
      across(value, { class: "grid" }),
      svg("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, format(value))]),
    ticks(xLow, xHigh, width / 60, true).map((value) =>
      svg("text", { x: x(value), y: height - 6, "text-anchor": "middle" }, count(value))),
    svg("text", { x: left - 12, y: height - 6, "text-anchor": "end" }, unit),
    rules.map((rule) => across(rule.y, { class: "rule", stroke: rule.colour })),
    cursor,
    [...series.filter((each) => each.faint), ...named].map(line),
    decorate?.(x, y));
  read();
  return div("chart", plot, legend);
}
