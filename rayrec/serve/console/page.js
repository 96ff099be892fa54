"use strict";
// All text reaches the page through `append` and `textContent`, which never read it as markup.

const ARM_NAMES = { current: "Current model", new: "New model" };
const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");
const percent = (share, digits = 1) => (share == null ? "no data" : `${(share * 100).toFixed(digits)}%`);
const day = (time, year = "numeric") =>
  new Date(time).toLocaleDateString("en-GB", { day: "numeric", month: "short", year: year || undefined, timeZone: "UTC" });

function element(tag, properties, ...children) {
  const { style, ...others } = typeof properties === "string" ? { className: properties } : properties;
  const made = Object.assign(document.createElement(tag), others);
  Object.assign(made.style, style);
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

function ago(time) {
  const minutes = Math.max(Date.now() - new Date(time), 0) / 60e3;
  const [amount, unit] = minutes < 120 ? [minutes, "minute"] : minutes < 2880 ? [minutes / 60, "hour"] : [minutes / 1440, "day"];
  return minutes < 1 ? "just now" : new Intl.RelativeTimeFormat("en").format(-Math.round(amount), unit);
}

async function ask(path, body) {
  const options = body ? { method: "POST", body: JSON.stringify(body) } : {};
  const response = await fetch(`${location.origin}${location.pathname}/${path}`, options);
  if (response.ok) return response.json();
  const problem = await response.json().catch(() => ({ detail: `The server answered ${response.status}.` }));
  throw new Error(problem.detail);
}

// The status

async function showStatus() {
  byId("reload").disabled = true;
  try {
    const status = await ask("status");
    const arms = Object.entries(status.arms);
    const replicas = status.replicas.length > 1 ? `, as ${status.replicas.length} copies that share the load` : "";
    const since = status.since ? ` ${status.verdict ? "This test began" : "This model went live"} ${ago(status.since)}.` : "";
    byId("state").textContent = `“${status.name}” is running${replicas}.${since} Figures as of ${new Date(status.read_at).toLocaleTimeString()}.`;
    showVerdict(status.verdict);
    byId("notes").replaceChildren(...status.notes.map((note) => element("p", "note", note)));
    byId("arms").replaceChildren(...arms.map(armCard));
    for (const rate of ["clicks", "purchases"]) byId(rate).replaceChildren(...intervalChart(arms, rate));
    byId("days").replaceChildren(dailyChart(arms));
    byId("drift").replaceChildren(...driftRows(arms));
    byId("status").hidden = false;
  } catch (error) {
    byId("state").textContent = `The status cannot be read. ${error.message}`;
  }
  byId("reload").disabled = false;
}

function showVerdict(verdict) {
  byId("verdict").hidden = !verdict;
  if (!verdict) return;
  const [, headline, first, rest] = verdict.text.match(/^(.*?): (.)(.*)$/);
  const advice = {
    new: ["To give it to every customer, run ", element("code", "", "rayrec promote"), "."],
    current: ["To end the test and keep it, run ", element("code", "", "rayrec rollback"), "."],
    null: ["Let the test run. You may look as often as you like."],
  };
  const { low, high } = verdict.gains[verdict.decided_by ?? "purchases"];
  const [least, most] = [low, high].map((gain) => Math.abs(gain * 100)).sort((first, second) => first - second);
  const lead = verdict.winner && `Allowing for chance, its lead is between ${least.toFixed(1)} and ${most.toFixed(1)} percentage points.`;
  byId("verdict").className = verdict.winner ?? "";
  byId("verdict").replaceChildren(
    element("h2", "", headline),
    element("p", "", first.toUpperCase() + rest.replace("users", "customers"), " ", lead),
    element("p", "", ...advice[verdict.winner]),
  );
}

function armCard([name, arm]) {
  return element(
    "section",
    name,
    element("h2", "label", ARM_NAMES[name]),
    element("div", "", `Shown to ${+(arm.share * 100).toFixed(2)}% of customers. So far ${count(arm.users)} of them have seen ${count(arm.lists)} lists.`),
    arm.data_until && element("p", "", `It knows the shop up to ${day(arm.data_until)} (${ago(arm.data_until)}).`),
    element("small", "", `${arm.model}, version ${arm.version}${arm.run ? `, from the run “${arm.run}”` : ""}`),
  );
}

function intervalChart(arms, rate) {
  const measured = arms.filter(([, arm]) => arm.users);
  if (!measured.length) return [element("p", "", "No customer has been served yet.")];
  const highest = Math.max(...measured.map(([, arm]) => arm.rates[rate].high));
  const end = [0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1].find((step) => step >= highest);
  const rows = measured.map(([name, arm]) => {
    const { value, low, high } = arm.rates[rate];
    const range = element("div", { className: "range", style: { left: percent(low / end), width: percent((high - low) / end) } });
    const dot = element("div", { className: "dot", style: { left: percent(value / end) } });
    const figures = [element("b", "", ` ${percent(value)}`), element("small", "", `${percent(low)} to ${percent(high)}`)];
    return element("div", `rate ${name}`, element("span", "label", ARM_NAMES[name]), ...figures, element("div", "track", range, dot));
  });
  return [...rows, element("div", "axis", element("small", "", "0%"), element("small", "", percent(end, 0)))];
}

function dailyChart(arms) {
  const all = arms.flatMap(([, arm]) => arm.days);
  if (!all.length) return element("p", "", "No customer has been served yet.");
  const highest = Math.max(...all.map((one) => one.click_rate)) || 1;
  const bar = ([name, arm], date) => {
    const own = arm.days.find((one) => one.day === date);
    if (!own) return element("div", "");
    const column = element("div", { className: "bar", style: { height: `${(105 * own.click_rate) / highest}px` } });
    return element("div", { className: name, title: `${ARM_NAMES[name]}: ${count(own.users)} customers` }, percent(own.click_rate), column);
  };
  const dates = [...new Set(all.map((one) => one.day))].sort();
  const days = dates.map((date) =>
    element("div", "day", element("div", "bars", ...arms.map((arm) => bar(arm, date))), element("small", "", day(date, null))),
  );
  const chart = element("div", "days", ...days);
  requestAnimationFrame(() => (chart.scrollLeft = chart.scrollWidth));
  return chart;
}

function driftRows(arms) {
  const rows = [
    ["Viewed items that it does not know", "In the last 24 hours", (drift) => percent(drift.unknown_items)],
    ["Lists that fell back on what is trending", "In the last 24 hours", (drift) => percent(drift.fallbacks)],
    ["Next item guessed, lately", "Among its top 20, in the newest visits", (drift) => percent(drift.recent?.recall)],
    ["Next item guessed, when it was tested", "Among its top 20", (drift) => percent(drift.tested_recall)],
  ];
  const header = element("tr", "", element("th", ""), ...arms.map(([name]) => element("th", `label ${name}`, ARM_NAMES[name])));
  const row = ([label, detail, cell]) =>
    element("tr", "", element("th", "", label, element("small", "", detail)), ...arms.map(([, arm]) => element("td", "", cell(arm.drift))));
  return [header, ...rows.map(row)];
}

// Trying the models

const session = [];
const filters = new Map(); // from an attribute's name to a function that gives its condition, if it has one
const titleOf = (item) => item.title || item.id;

/** Answers may overtake each other, so only that of the newest question is shown. */
function newest(question, show) {
  let asked = 0;
  return async () => {
    const own = ++asked;
    const [answer, error] = await question().then((found) => [found], (failure) => [null, failure]);
    if (own !== asked) return;
    Object.assign(byId("problem"), { hidden: !error, textContent: error?.message });
    show(answer);
  };
}

const findItems = newest(
  () => ask("items", { text: byId("find").value }),
  (items) => {
    const choice = (item) => element("button", { onclick: () => changeSession(session.length, 0, item) }, `+ ${titleOf(item)}`);
    const none = element("li", "", element("p", "", "No item matches."));
    byId("found").replaceChildren(...(items?.length ? items.map((item) => element("li", "", choice(item))) : [none]));
  },
);

const showLists = newest(
  () => {
    const conditions = [...filters].map(([name, condition]) => [name, condition()]).filter(([, condition]) => condition);
    return ask("lists", {
      items: session.map((item) => item.id),
      user: byId("user").value.trim() || null,
      exclude_seen: byId("exclude-seen").checked,
      where: conditions.length ? Object.fromEntries(conditions) : null,
    });
  },
  (lists) => byId("lists").replaceChildren(...Object.keys(lists ?? {}).map((name) => armList(name, lists))),
);

function changeSession(position, removed, ...added) {
  session.splice(position, removed, ...added);
  const chip = (item, at) => element("button", { title: "Remove", onclick: () => changeSession(at, 1) }, `${titleOf(item)} ×`);
  const none = element("li", "", element("small", "", "Nothing yet, as on a home page. Click an item to add it."));
  byId("session").replaceChildren(...(session.length ? session.map((item, at) => element("li", "", chip(item, at))) : [none]));
  showLists();
}

function armList(name, lists) {
  const { items, problem } = lists[name];
  const others = Object.keys(lists).filter((other) => other !== name).flatMap((other) => lists[other].items);
  const entry = (item) => {
    const isOwn = others.length > 0 && !others.some((other) => other.id === item.id);
    const reason = item.because.length ? `Because of ${item.because.map(titleOf).join(", ")}` : "Popular with everyone";
    return element("li", "", element("span", { className: "title", title: item.id }, titleOf(item)), isOwn && element("span", "only", "not in the other list"), element("small", "", reason));
  };
  const list = items.length ? element("ol", "", ...items.map(entry)) : element("p", "note", problem ?? "No item passes the filters.");
  return element("div", name, element("h3", "label", `${ARM_NAMES[name]} recommends`), list);
}

function filterField({ name, values }, position) {
  const input = (properties) => element("input", { oninput: showLists, ...properties });
  if (values) {
    const text = input({ name, placeholder: "any" });
    text.setAttribute("list", `values-${position}`);
    filters.set(name, () => text.value && [text.value]);
    const choices = element("datalist", { id: `values-${position}` }, ...values.map((value) => element("option", { value })));
    return element("label", "field", name, text, choices);
  }
  const bounds = Object.entries({ min: "from", max: "to" }).map(([key, placeholder]) => [
    key,
    input({ name: `${name}.${key}`, type: "number", step: "any", placeholder, ariaLabel: `${name} ${placeholder}` }),
  ]);
  filters.set(name, () => {
    const given = bounds.filter(([, bound]) => bound.value).map(([key, bound]) => [key, bound.valueAsNumber]);
    return given.length && Object.fromEntries(given);
  });
  return element("div", "field", name, element("span", "bounds", ...bounds.map(([, bound]) => bound)));
}

byId("reload").onclick = showStatus;
byId("find").oninput = findItems;
byId("user").oninput = byId("exclude-seen").onchange = showLists;
ask("filters", {}).then((found) => byId("filters").replaceChildren(...found.map(filterField)));
showStatus();
findItems();
changeSession(0, 0);
