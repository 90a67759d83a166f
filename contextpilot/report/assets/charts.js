// Line charts.

const PALETTE = [
  "#2563eb", "#ea7a17", "#0f9d8a", "#9356d6", "#d6336c", "#6b8e23", "#0ea5e9", "#a16207", "#64748b",
  "#db77c0", "#1e3a8a", "#b91c1c", "#14532d", "#c9a400", "#581c87", "#5eb0a0", "#7c2d12", "#94a3b8",
];
const [BLUE, ORANGE] = PALETTE;
const [GREEN, RED, AMBER, GREY] = ["#15803d", "#c62828", "#8a6d00", "#aab2bf"];
const CHART_HEIGHT = 190;
const CHARACTER_WIDTH = 7;
const MOST_DOTS = 40;
const MOST_RANGES = 5;

const colour = (index) => PALETTE[index % PALETTE.length];
const swatch = (fill) => svg("svg", { width: 10, height: 10 }, svg("rect", { width: 10, height: 10, rx: 2, fill }));
const key = (fill, ...label) => span("key", swatch(fill), label);
const stroke = (kind, colour) =>
  svg("svg", { width: 16, height: 10 }, svg("line", { class: kind, x2: 16, y1: 5, y2: 5, stroke: colour }));

// Round values from `low` to `high`, at most `most` steps apart in all, each with a short label that is exact.
function ticks([low, high], most, { whole = false, style = "decimal" }) {
  const rough = high / most - low / most;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(whole ? 1 : 0, power * [1, 2, 5, 10].find((factor) => factor * power >= rough));
  const first = Math.ceil(low / step - 1e-9);
  const last = Math.floor(high / step + 1e-9);

  const size = Math.max(Math.abs(low), Math.abs(high));
  const notation = size >= 1e15 || size < 1e-3 ? "scientific" : size >= 1e6 ? "compact" : "standard";
  const { format } = new Intl.NumberFormat("en-US", { style, notation, maximumSignificantDigits: 12 });
  const tick = (value) => ({ value, label: format(value).replace("E", "e").replace(/^0e0/, "0") });
  return Array.from({ length: last - first + 1 }, (_, index) => tick((first + index) * step));
}

// The least and the greatest value. A constant is drawn against 0.
function extent(values) {
  const low = -largest(values.map((value) => -value));
  const high = largest(values);
  if (high - low > Math.max(1e-9 * Math.abs(high), 1e-300)) return [low, high];
  return values.length && Math.abs(high) > 1e-300 ? [Math.min(0, low), Math.max(0, high)] : [0, 1];
}

// Maps values to pixels. The halves keep the difference of two huge values finite.
const scale = ([low, high], from, to) => (value) => from + ((value / 2 - low / 2) / (high / 2 - low / 2)) * (to - from);

// The stretches of neighbouring points whose value passes `test`.
function stretches(points, test) {
  const found = [[]];
  for (const point of points) {
    if (test(point[1])) found.at(-1).push(point);
    else if (found.at(-1).length) found.push([]);
  }
  return found.filter((stretch) => stretch.length);
}

// A sentence for each kind of value that is not finite: "actor/grad_norm is NaN at steps 3, 7–9".
function nonFiniteSteps(metric, points) {
  const kinds = new Set(points.map(([, value]) => value).filter(isNonFinite));
  return [...kinds].map((kind) => {
    const found = stretches(points, (value) => value === kind);
    const ranges = found.slice(0, MOST_RANGES).map((each) => [...new Set([each[0][0], each.at(-1)[0]])].join("–"));
    const rest = found.slice(MOST_RANGES).flat().length;
    const noun = found.flat().length > 1 ? "steps" : "step";
    return `${metric} is ${kind} at ${noun} ${ranges.join(", ")}${rest ? ` and ${count(rest)} more` : ""}`;
  });
}

function thresholdRules(thresholds) {
  if (!thresholds) return [];
  const [cleanup, stop] = thresholds;
  return [{ y: cleanup, name: "cleanup", colour: AMBER }, { y: stop, name: "stop", colour: RED }];
}

// A series is {name, colour, points: [[x, y]], metric?, dashed?, thin?, unnamed?}. A y that is null or not finite
// breaks the line. `include` has values that the y-axis must span, and `decorate(x, y)` draws more, given the scales.
// `nameOf` gives the label of an x that is not shown as it is.
function lineChart(series, { format = decimal, include = [], rules = [], unit = "step", nameOf, decorate } = {}) {
  series = series.filter((each) => each.points.some(([, value]) => known(value)));
  if (!series.length) return div("empty", "No value yet.");
  const points = series.flatMap((each) => each.points);
  const firstX = -largest(points.map(([at]) => -at));
  const xRange = [firstX, largest(points.map(([at]) => at), firstX + 1)];
  const yValues = points.map(([, value]) => value).filter(isNumber);
  const yRange = extent([...yValues, ...include, ...rules.map((rule) => rule.y)]);
  const yTicks = ticks(yRange, 5, { whole: format === count, style: format === percent ? "percent" : "decimal" });
  const left = 10 + CHARACTER_WIDTH * largest(yTicks.map((tick) => tick.label.length), unit.length);
  const [top, bottom] = [10, CHART_HEIGHT - 22];
  const y = scale(yRange, bottom - 4, top + 4);
  let x;

  const plot = svg("svg", { class: "plot", height: CHART_HEIGHT, onmousemove, onmouseleave: () => readOut() });
  const cursor = svg("line", { class: "cursor", y1: top, y2: bottom });
  const legend = div("legend");

  // In pixels, not scaled, so that the labels keep their size in a narrow window.
  function draw(width) {
    const labelWidth = CHARACTER_WIDTH * (nameOf ?? count)(xRange[1]).length;
    x = scale(xRange, left + 12, width - 8 - labelWidth / 2);
    const across = (value, attributes) => svg("line", { x1: left, x2: width, y1: y(value), y2: y(value), ...attributes });
    const xTicks = ticks(xRange, Math.max(2, (width - left) / (labelWidth + 40)), { whole: true });
    show(plot,
      yTicks.map(({ value, label }) => [
        across(value, { class: "grid" }),
        svg("text", { class: "y-tick", x: left - 6, y: y(value) + 4 }, label)]),
      xTicks.map(({ value, label }) => svg("text", { class: "x-tick", x: x(value), y: CHART_HEIGHT - 6 }, nameOf?.(value) ?? label)),
      svg("text", { x: 0, y: CHART_HEIGHT - 6 }, unit),
      rules.map((rule) => across(rule.y, { class: "rule", stroke: rule.colour })),
      cursor,
      [...series].sort((one, other) => Boolean(other.thin) - Boolean(one.thin)).map(line),
      series.map(nonFiniteMarks),
      decorate?.(x, y));
  }

  function line({ name, colour, points, dashed, thin, unnamed }) {
    const parts = stretches(points, isNumber);
    const dots = (points.length <= MOST_DOTS && !unnamed ? parts : parts.filter((part) => part.length === 1)).flat();
    const coordinates = (part) => part.map(([at, value]) => `${x(at)},${y(value)}`).join(" ");
    return svg("g", { class: `series${dashed ? " broken" : ""}${thin ? " thin" : ""}` },
      svg("title", {}, name),
      parts.map((part) => svg("polyline", { points: coordinates(part), stroke: colour })),
      dots.map(([at, value]) => svg("circle", { cx: x(at), cy: y(value), r: thin ? 1.8 : 2.4, fill: colour })));
  }

  function nonFiniteMarks({ name, metric = name, points }) {
    return points.filter(([, value]) => isNonFinite(value)).map(([at, value]) => svg("g", { class: "non-finite" },
      svg("title", {}, `${metric} is ${value} at ${unit} ${at}`),
      svg("line", { x1: x(at), x2: x(at), y1: top, y2: bottom }),
      svg("text", { x: x(at), y: value === "-Infinity" ? bottom : top + 4 }, "✕")));
  }

  // The legend doubles as the readout: each series' value under the pointer, or else its last, and where that is from.
  function readOut(at) {
    const isWanted = known(at) ? ([each]) => each === at : ([, value]) => known(value);
    const readings = series.filter((each) => !each.unnamed).map((each) => {
      const [from, value] = each.points.findLast(isWanted) ?? [at, null];
      return { ...each, from, value };
    });
    const areAligned = new Set(readings.map((each) => each.from)).size === 1;
    const origin = (reading) => span("hint", `${unit} ${nameOf?.(reading.from) ?? reading.from}`);
    fill(cursor, known(at) ? { x1: x(at), x2: x(at), visibility: "visible" } : { visibility: "hidden" }, []);
    show(legend,
      readings.map((each) => span("key", stroke(each.dashed ? "sample broken" : "sample", each.colour),
        each.name, html("b", {}, format(each.value)), !areAligned && origin(each))),
      areAligned && origin(readings[0]),
      rules.map((rule) => span("key", stroke("rule", rule.colour), rule.name, html("b", {}, format(rule.y)))));
  }

  function onmousemove(event) {
    const pointer = event.clientX - plot.getBoundingClientRect().left;
    const nearer = (best, [at]) => (Math.abs(x(at) - pointer) < Math.abs(x(best) - pointer) ? at : best);
    readOut(points.reduce(nearer, firstX));
  }

  const frame = div("", plot);
  new ResizeObserver(() => frame.clientWidth && draw(frame.clientWidth)).observe(frame);
  draw(440);
  readOut();
  const faults = series.flatMap(({ name, metric = name, points }) => nonFiniteSteps(metric, points));
  return div("chart", frame, legend, faults.map((fault) => div("fault", `✕ ${fault}`)));
}
