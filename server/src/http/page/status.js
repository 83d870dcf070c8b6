// Whether what the page shows is current. Each poll reports its own problem, and the oldest is shown.

import { $, patch } from "./dom.js";
import { badge } from "./widgets.js";

const problems = new Map();

/** Without a problem, it takes back the source's last one. */
export function report(source, problem) {
  if (problem) problems.set(source, problem);
  else problems.delete(source);
  const [oldest] = problems.values();
  patch($("#problem"), oldest && `${oldest} What you see may be out of date.`);
  patch($("#health"), oldest ? badge("bad", "not live") : badge("good", "live"));
  document.body.classList.toggle("stale", Boolean(oldest));
}
