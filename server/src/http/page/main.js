// Logging in, and showing the view that the address names.
//
// A view is a module with a section of its name in index.html. Its `open(parameters, stop)` fills that section until
// `stop` is aborted. Its `forget()`, if it has one, drops what it has kept of one user before another logs in.

import { currentAddress } from "./address.js";
import { checkHealth, logIn, session } from "./api.js";
import { $, patch } from "./dom.js";
import * as job from "./job.js";
import * as jobs from "./jobs.js";
import * as load from "./load.js";
import * as loads from "./loads.js";
import { poll } from "./poll.js";
import * as server from "./server.js";
import * as sql from "./sql.js";
import * as upload from "./upload.js";

const VIEWS = { loads, load, jobs, job, server, sql, upload };
const LOGIN_PATIENCE = 30_000;

/** Aborted when the login ends, and when the address changes. */
let login, visit;
let shownSection, lastUser;
/** By section, what had the focus when the reader left it. */
const lastFocus = new Map();

function showView() {
  if (!login || login.signal.aborted) return;
  const { view, parameters } = currentAddress();
  const name = Object.hasOwn(VIEWS, view) ? view : "loads";
  const section = $(`#${name}`);
  visit?.abort();
  visit = new AbortController();
  if (section !== shownSection) enter(section);
  VIEWS[name].open(parameters, AbortSignal.any([login.signal, visit.signal]));
}

function enter(section) {
  lastFocus.set(shownSection, document.activeElement);
  shownSection = section;
  for (const other of $("main").children) other.hidden = other !== section;
  for (const tab of $("header nav").children) tab.ariaCurrent = tab.hash === `#${section.dataset.tab}` ? "page" : null;
  document.title = `${$("[aria-current]").textContent} · Quayside`;
  scrollTo(0, 0);
  // Back in a list, the reader goes on from the row that they opened.
  const earlier = lastFocus.get(section);
  if (earlier?.closest(".list") && section.contains(earlier)) earlier.focus();
  else section.querySelector("h2").focus({ preventScroll: true });
}

function showLogin(isShown) {
  $("#login").hidden = !isShown;
  for (const part of ["main", "header nav", "#account"]) $(part).hidden = isShown;
}

function forgetUser() {
  for (const view of Object.values(VIEWS)) view.forget?.();
  for (const form of document.querySelectorAll("main form")) form.reset();
  for (const place of document.querySelectorAll("[data-live]")) place.replaceChildren();
}

$("#login").onsubmit = async (event) => {
  event.preventDefault();
  const { user, password } = event.target.elements;
  const name = user.value;
  patch($("#refusal"));
  try {
    await logIn(name, password.value, AbortSignal.timeout(LOGIN_PATIENCE));
  } catch (error) {
    patch($("#refusal"), error.name === "TimeoutError" ? "The server does not answer." : error.message);
    password.select();
    return;
  }
  if (lastUser !== undefined && name !== lastUser) forgetUser();
  lastUser = name;
  password.value = "";
  patch($("#user"), name);
  showLogin(false);
  login?.abort();
  login = new AbortController();
  shownSection = undefined;
  poll(checkHealth, 2000, login.signal);
  showView();
};

session.addEventListener("expired", () => {
  login.abort();
  showLogin(true);
  patch($("#refusal"), "The server no longer accepts this login. Its password may have changed.");
  $("#login").elements.password.focus();
});

$("#leave").onclick = () => location.reload();
addEventListener("hashchange", showView);
