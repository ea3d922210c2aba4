"use strict";
const $ = (id) => document.getElementById(id);
const { labels, several, items, systems, turns } = JSON.parse($("data").textContent);
const PAGE = 50;
const NONE = "no answer";
const hasNo = labels.at(-1) === "NO";
const selected = new Set();
let listed = [];

// Text is only ever set as text, so nothing in the data can become markup.
function make(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child !== null && child !== undefined && child !== false));
  return node;
}

const spelt = (label, absent) => (label ? label.join(", ") || "none" : absent);
const same = (a, b) => String(a) === String(b);
const found = (label) => Boolean(label) && !label.includes("NO");
const share = (part, whole) => (whole ? (part / whole).toFixed(3) : "undefined");
const system = () => systems[$("system").value];
const pYes = (answer) => (answer.probs ? 1 - answer.probs.at(-1) : null);

function confidence({ label, probs }) {
  if (!label || !probs) return null;
  const chances = labels.map((name, i) => (label.includes(name) ? probs[i] : several ? 1 - probs[i] : 1));
  return Math.min(...chances);
}

function outcome(item, { label }) {
  if (!label) return NONE;
  if (!item.gold) return "no gold";
  if (same(label, item.gold)) return "right";
  return found(label) === found(item.gold) ? "wrong class" : found(label) ? "false alarm" : "miss";
}

function agreement({ agreed }) {
  return agreed === undefined ? null : agreed === 1 ? "unanimous" : agreed > 2 / 3 + 1e-6 ? "mostly agree" : "divided";
}

// Each filter gives the values that an item has for it.
const FILTERS = {
  outcome: (item, answer, row) => [
    outcome(item, answer),
    item.gold && outcome(item, answer) !== "right" && "any error",
    answer.review && "for review",
    item.doubt && "gold in doubt",
    systems.some((other) => !same(other.answers[row].label, answer.label)) && "systems disagree",
  ],
  gold: (item) => [...(item.gold ?? ["no gold"]), ...(several && item.gold ? absent(item.gold) : [])],
  predicted: (item, { label }) => [...(label ?? [NONE]), ...(several ? absent(label ?? []) : [])],
  slice: (item) => item.slices ?? [],
  state: (item, answer) => [answer.status ?? "ok"],
  agreement: (item) => [agreement(item)],
};
const absent = (label) => labels.filter((name) => !label.includes(name)).map((name) => `not ${name}`);

const last = (value, sign) => (value === null || value === undefined ? 2 : sign * value);
const ORDERS = {
  "by id": () => 0,
  "most confident first": (item, answer) => last(confidence(answer), -1),
  "least confident first": (item, answer) => last(confidence(answer), 1),
  "gold most in doubt first": (item) => last(item.doubt, -1),
};

function offer(id, options) {
  $(id).replaceChildren(...options.map(([value, text]) => new Option(text, value)));
}

function showSystem() {
  const { answers, threshold } = system();
  for (const [id, valuesOf] of Object.entries(FILTERS)) {
    const chosen = $(id).value;
    const values = new Set([chosen]);
    items.forEach((item, row) => valuesOf(item, answers[row], row).forEach((value) => values.add(value)));
    const offered = [...values].filter(Boolean).sort();
    offer(id, [["", "any"], ...offered.map((value) => [value, value])]);
    $(id).value = chosen;
    $(id).parentElement.hidden = !offered.length;
  }
  $("operating").hidden = !hasNo || !answers.some((answer) => answer.probs);
  $("threshold").value = threshold;
  showConfusion();
  showPoint(null);
  showList();
}

function showConfusion() {
  const { answers } = system();
  const counts = new Map();
  const columns = several ? ["hit", "false alarm", "missed"] : [...labels, NONE];
  const pairs = (name) =>
    several ? [[name, name], [`not ${name}`, name], [name, `not ${name}`]] : columns.map((said) => [name, said]);
  const count = (pair) => counts.set(String(pair), (counts.get(String(pair)) ?? 0) + 1);
  items.forEach(({ gold }, row) => {
    const said = answers[row].label;
    const side = (label, name) => (label?.includes(name) ? name : `not ${name}`);
    if (gold && several) labels.forEach((name) => count([side(gold, name), side(said, name)]));
    else if (gold) count([gold[0], said?.[0] ?? NONE]);
  });
  const rows = labels.map((name) => {
    const total = pairs(name).reduce((sum, pair) => sum + (counts.get(String(pair)) ?? 0), 0);
    const cells = pairs(name).map((pair) => {
      const size = counts.get(String(pair)) ?? 0;
      const onclick = () => filterBy({ gold: pair[0], predicted: pair[1] });
      const ariaLabel = `gold ${pair[0]}, predicted ${pair[1]}: ${size}`;
      const style = `background: rgb(0 114 178 / ${(0.45 * size) / (total || 1)})`;
      return make("td", {}, make("button", { type: "button", onclick, ariaLabel, style, disabled: !size }, size));
    });
    return make("tr", {}, make("th", { scope: "row" }, name), ...cells);
  });
  const header = make("tr", {}, make("td"), ...columns.map((name) => make("th", { scope: "col" }, name)));
  $("confusion").replaceChildren(make("caption", {}, "Gold down, answers across. A cell filters the list."), header, ...rows);
}

function filterBy(values) {
  for (const id of [...Object.keys(FILTERS), "search"]) $(id).value = values[id] ?? "";
  showList();
}

// Without a threshold, the run's own labels.
function showPoint(threshold) {
  const { answers } = system();
  let [hits, flagged, positives] = [0, 0, 0];
  items.forEach(({ gold }, row) => {
    const answer = answers[row];
    const flags = threshold !== null && answer.probs ? pYes(answer) >= threshold : found(answer.label);
    if (gold) [hits, flagged, positives] = [hits + (flags && found(gold)), flagged + flags, positives + found(gold)];
  });
  const at = threshold === null ? `At the run's own ${system().threshold.toFixed(3)}` : `At ${threshold.toFixed(3)}`;
  $("point").value = `${at}: precision ${share(hits, flagged)}, recall ${share(hits, positives)}, ${flagged} flagged`;
}

function showList() {
  const { answers } = system();
  const words = $("search").value.toLowerCase();
  const active = Object.entries(FILTERS).filter(([id]) => $(id).value).map(([id, test]) => [$(id).value, test]);
  const matches = (item, row) =>
    active.every(([value, valuesOf]) => valuesOf(item, answers[row], row).includes(value)) &&
    (!words || `${item.id} ${item.text ?? ""}`.toLowerCase().includes(words));
  const ranks = items.map((item, row) => ORDERS[$("order").value](item, answers[row]));
  listed = [...items.keys()].filter((row) => matches(items[row], row)).sort((a, b) => ranks[a] - ranks[b]);
  $("shown").value = `${listed.length} of ${items.length} items`;
  $("cards").replaceChildren();
  showMore();
  showSelection();
}

function showMore() {
  const start = $("cards").childElementCount;
  const cards = listed.slice(start, start + PAGE).map(card);
  $("cards").append(...cards);
  $("more").hidden = start + PAGE >= listed.length;
  return cards[0];
}

function showSelection() {
  $("export").textContent = selected.size ? `Export ${selected.size} ticked to CSV` : `Export these ${listed.length} to CSV`;
}

function verdict(item, answer) {
  const kind = outcome(item, answer);
  const sure = confidence(answer);
  const [className, mark] = !item.gold ? ["", ""] : kind === "right" ? ["right", "✓ "] : ["wrong", "✗ "];
  const notes = [sure !== null && sure.toFixed(2), answer.review && "for review"].filter(Boolean).join(" · ");
  return [make("b", { className }, mark + spelt(answer.label, answer.status ?? NONE)), make("small", {}, ` ${notes}`)];
}

function card(row) {
  const item = items[row];
  const onchange = () => {
    if (!selected.delete(row)) selected.add(row);
    showSelection();
  };
  const tick = make("input", { type: "checkbox", checked: selected.has(row), onchange, ariaLabel: `Tick ${item.id}` });
  const facts = make("small", {}, [` · gold: ${spelt(item.gold, "none given")}`, item.id, ...(item.slices ?? [])].join(" · "));
  const text = make("span", { className: "text" }, item.text);
  const details = make("details", {}, make("summary", {}, ...verdict(item, system().answers[row]), facts, text));
  details.addEventListener("toggle", () => details.append(opened(row)), { once: true });
  const article = make("article", {}, tick, details);
  article.dataset.id = item.id;
  return article;
}

function opened(row) {
  const item = items[row];
  const part = (title, text) => (text ? [make("h4", {}, title), make("pre", {}, text)] : []);
  const chances = (values) => values && labels.map((name, i) => `${name} ${values[i].toFixed(3)}`).join(", ");
  const meme = item.image && make("button", { type: "button", className: "meme", ariaPressed: "false", ariaLabel: "Show or blur the image" }, make("img", { src: item.image, alt: "" }));
  if (meme) meme.onclick = () => (meme.ariaPressed = meme.ariaPressed === "false");
  const sections = [system(), ...systems.filter((other) => other !== system())].flatMap(({ name, answers }) => {
    const answer = answers[row];
    const rubric = Object.entries(answer.rubric ?? {}).map(([question, yes]) => `${yes?.toFixed(2) ?? "   ?"}  ${question}`);
    return [
      systems.length > 1 && make("h3", {}, ...verdict(item, answer), ` ${name}`),
      ...part("Probabilities", chances(answer.probs)),
      ...part("Rubric: the chance of Yes", rubric.join("\n")),
      ...part("Sent", answer.sent?.map((turn) => turns[turn].join(item.text)).join("\n\n")),
      ...part("Reply", answer.raw),
    ];
  });
  const votes = item.votes ? item.votes.map((vote) => spelt(vote, "unknown")).join(" | ") : chances(item.shares);
  return make("div", {}, meme, ...part("Votes", votes), ...sections);
}

function exportRows() {
  const { answers } = system();
  const cell = (value) => {
    if (typeof value !== "string") return value ?? "";
    return `"${(/^'*(\s*[=+\-@]|[\t\r])/.test(value) ? `'${value}` : value).replaceAll('"', '""')}"`;
  };
  const line = (row) => {
    const [item, answer] = [items[row], answers[row]];
    const chances = labels.map((_, i) => answer.probs?.[i]);
    return [item.id, item.text, item.gold?.join("|"), answer.label?.join("|"), answer.status ?? "ok", ...chances];
  };
  const header = ["id", "text", "gold", "predicted", "status", ...labels.map((name) => `p_${name}`)];
  const rows = [header, ...(selected.size ? [...selected].sort((a, b) => a - b) : listed).map(line)];
  const file = new Blob(["\ufeff", ...rows.map((row) => `${row.map(cell).join(",")}\r\n`)], { type: "text/csv" });
  make("a", { href: URL.createObjectURL(file), download: "items.csv" }).click();
}

offer("system", systems.map(({ name }, place) => [place, name]));
offer("order", Object.keys(ORDERS).map((name) => [name, name]));
$("system").parentElement.hidden = systems.length === 1;
$("filters").addEventListener("submit", (event) => event.preventDefault());
$("filters").addEventListener("input", ({ target }) => {
  if (target.id === "system") showSystem();
  else if (target.id === "threshold") showPoint(target.valueAsNumber);
  else showList();
});
$("more").onclick = () => showMore().querySelector("summary").focus();
$("export").onclick = exportRows;
$("clear").onclick = () => {
  selected.clear();
  filterBy({});
};
showSystem();
