// Numbers and names as text.

const NONE = "–";
const known = (value) => value != null;
// JSON has no NaN or Infinity, so these come as their names.
const isNonFinite = (value) => typeof value === "string";
const isNumber = (value) => typeof value === "number";
const largest = (values, least = -Infinity) => values.reduce((one, other) => Math.max(one, other), least);

const formatter = (format) => (value) => (isNumber(value) ? format(value) : value ?? NONE);
const count = formatter((value) => (
  Math.abs(value) < 1e15 ? Math.round(value).toLocaleString("en-US") : value.toExponential(2)));
const percent = formatter((value) => `${+tenths(100 * value)}%`);
const percentagePoints = formatter((value) => `${value > 0 ? "+" : ""}${tenths(100 * value)}`);
const signed = formatter((value) => `${value > 0 ? "+" : ""}${value.toFixed(2)}`);
const decimal = formatter((value) => {
  if (Math.abs(value) >= 1000) return count(value);
  return value && Math.abs(value) < 1e-3 ? value.toExponential(1) : String(+value.toPrecision(3));
});

// Rounds as Python does, so that 6.25 is the 6.2 that `eval` prints. No other tie comes out differently.
function tenths(value) {
  return (Math.abs(value) % 1 === 0.25 ? value - 0.05 * Math.sign(value) : value).toFixed(1);
}

const plural = (number, noun, nouns = `${noun}s`) => `${count(number)} ${number === 1 ? noun : nouns}`;
const words = (name) => name?.replaceAll("_", " ") ?? NONE;
const clip = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
