// Numbers, times and names, as people read them.

export const count = (number) => Math.round(number).toLocaleString("en");

export const plural = (number, noun) => `${count(number)} ${noun}${Number(number) === 1 ? "" : "s"}`;

/** `STREAM_LOAD` as `stream load`. */
export const words = (name) => name.toLowerCase().replaceAll("_", " ");

export const excerpt = (text, length) => (text.length > length ? `${text.slice(0, length).toWellFormed()}…` : text);

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function duration(milliseconds) {
  const seconds = Math.floor(milliseconds / 1000);
  const minutes = Math.floor(seconds / 60);
  if (seconds < 1) return `${Math.floor(milliseconds)} ms`;
  if (minutes < 1) return `${(milliseconds / 1000).toFixed(1)} s`;
  if (minutes < 60) return `${minutes} min ${seconds % 60} s`;
  return `${count(Math.floor(minutes / 60))} h ${minutes % 60} min`;
}

const LOCAL_TIME = new Intl.DateTimeFormat("en", {
  year: "numeric",
  month: "2-digit",
  day: "2-digit",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
  timeZoneName: "short",
});

/** In the browser's zone, which it names. */
export function localTime(date) {
  const part = Object.fromEntries(LOCAL_TIME.formatToParts(date).map(({ type, value }) => [type, value]));
  return `${part.year}-${part.month}-${part.day} ${part.hour}:${part.minute}:${part.second} ${part.timeZoneName}`;
}

/** A time that `select` gave, which may be NULL. */
export const time = (utc) => (utc ? localTime(new Date(`${utc.replace(" ", "T")}Z`)) : null);
