// Numbers, times and enums, as people read them.

const UNITS = [
  ["day", 86_400],
  ["hour", 3_600],
  ["minute", 60],
  ["second", 1],
];
const relativeTimeFormat = new Intl.RelativeTimeFormat("en");

/** Takes a string too, which is how JSON carries a 64-bit number. */
export const formatNumber = (value) => Number(value).toLocaleString("en");

export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${Number(count) === 1 ? "" : "s"}`;

export const formatPercent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;

export function formatSigned(value) {
  const size = Math.abs(value).toFixed(3);
  return Number(size) === 0 ? size : `${value < 0 ? "−" : "+"}${size}`;
}

export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const formatSentence = (text) => capitalize(text) + (/[.?!]$/.test(text) ? "" : ".");

/** "JOB_STATE_RUNNING" as "Running". Most of the API's enums have two words before the value. */
export const formatEnum = (name) => capitalize(name.split("_").slice(2).join(" ").toLowerCase());

function convertToLargestUnit(seconds) {
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? UNITS.at(-1);
  return [Math.round(seconds / size), unit];
}

/** "90s" as "2 minutes". */
export function formatDuration(text) {
  const seconds = parseFloat(text);
  return seconds < 1 ? `${Math.round(1000 * seconds)} ms` : formatCount(...convertToLargestUnit(seconds));
}

export function formatRelativeTime(timestamp) {
  const seconds = (new Date(timestamp) - Date.now()) / 1000;
  if (Math.abs(seconds) < 60) return seconds > 5 ? "within a minute" : "just now";
  return relativeTimeFormat.format(...convertToLargestUnit(seconds));
}

export const getTitle = (item) => item.title || item.id;
