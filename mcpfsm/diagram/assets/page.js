// Shows what Python has worked out. It knows no rule, and puts data into the page only as text.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const MARKS = { served: "✓", refused: "✕", guard: "◆" };
const ROW_HEIGHT = 32;
const MOST_REQUESTS_LISTED = 20;

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children.flat().filter(Boolean));
  return element;
}

/** A sentence in which backticks mark code. */
function prose(text) {
  return text.split("`").map((part, index) => (index % 2 ? make("code", "", part) : part));
}

/** Fill a select, which is shown only if there is a choice. */
function offer(id, labels, choose) {
  const select = byId(id);
  select.replaceChildren();
  for (const label of labels) select.add(new Option(label));
  select.parentElement.hidden = labels.length < 2;
  select.onchange = () => choose(select.selectedIndex);
  return select;
}

function showPicture(name, litKeys) {
  for (const picture of document.querySelectorAll("[data-picture]")) {
    picture.hidden = picture.dataset.picture !== name;
  }
  for (const part of document.querySelectorAll("[data-key]")) {
    part.classList.toggle("lit", litKeys.includes(part.dataset.key));
  }
}

function showDetails(...children) {
  byId("details").replaceChildren(...children.flat(2).filter(Boolean));
  byId("details").scrollTop = 0;
}

function ruleCard(rule) {
  const link = rule.link && make("a", "", "Specification");
  if (link) Object.assign(link, { href: rule.link, target: "_blank", rel: "noreferrer" });
  return make(
    "div", `rule ${rule.level}`,
    make("span", "badge", rule.level === "yours" ? "your guard" : rule.level),
    make("code", "", rule.id),
    rule.reason && make("p", "", prose(rule.reason)),
    rule.fix && make("p", "", make("b", "", "Fix: "), rule.fix),
    make("p", "muted", prose(rule.facts), " ", link),
  );
}

function itemRow({ text, tone = "plain", lead, remark, rules = [] }) {
  const yours = rules.filter((rule) => rule.level === "yours");
  const heading = make(
    rules.length ? "summary" : "div", "",
    MARKS[tone] && make("span", `mark ${tone}`, MARKS[tone]),
    lead && make("span", "lead", lead),
    make("span", "text", text),
    yours.map((rule) => make("span", "badge yours", `${MARKS.guard} ${rule.id}`)),
    remark && make("code", tone, remark),
    !remark && rules.length && make("span", "muted", counted(rules.length, "rule")),
  );
  return make(rules.length ? "details" : "div", "item", heading, rules.map(ruleCard));
}

function counted(number, noun) {
  return `${number} ${noun}${number === 1 ? "" : "s"}`;
}

function exploreMachine() {
  const names = Object.keys(data.views);
  let { view, key } = data;

  function show() {
    if (key === null || !Object.hasOwn(data.views[view], key)) {
      const picture = document.querySelectorAll("[data-picture]")[names.indexOf(view)];
      key = picture.querySelector(".node").dataset.key;
    }
    showPicture(view, [key]);
    showDetails(
      make("h2", "", key),
      make("p", "muted", "Choose a state or an arrow in the picture, by mouse or with Tab and Enter."),
      data.views[view][key].map(({ title, items }) => [make("h3", "", title), ...items.map(itemRow)]),
    );
  }

  for (const part of document.querySelectorAll("[data-key]")) {
    part.setAttribute("role", "button");
    part.setAttribute("tabindex", "0");
    part.setAttribute("aria-label", part.dataset.key);
    part.onclick = () => { key = part.dataset.key; show(); };
    part.onkeydown = (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      part.onclick();
    };
  }
  offer("revision", names, (index) => { view = names[index]; show(); }).value = view;
  show();
}

function playRuns() {
  const scroller = byId("scroller");
  let run, steps, at, findingCount;

  function chooseRun(index) {
    run = data.runs[index];
    const names = run.connections.map((connection) => connection.name);
    offer("connection", names.length > 1 ? ["all", ...names] : [], (chosen) => filter(chosen - 1));
    filter(-1);
    go(run.start ?? 0);
  }

  function filter(connection) {
    const current = steps?.[at];
    steps = run.steps.filter((step) => connection < 0 || step.connection === connection);
    findingCount = steps.reduce((sum, step) => sum + step.findings.length, 0);
    byId("rows").style.height = `${steps.length * ROW_HEIGHT}px`;
    go(steps.indexOf(current));
  }

  /** Only the rows in sight exist, so a long trace costs no more than a short one. */
  function drawRows() {
    const first = Math.floor(scroller.scrollTop / ROW_HEIGHT);
    const visible = steps.slice(first, first + Math.ceil(scroller.clientHeight / ROW_HEIGHT) + 1);
    byId("rows").replaceChildren(...visible.map((step, offset) => row(step, first + offset, !offset)));
  }

  function row(step, index, isTop) {
    const above = steps[index - 1], [finding] = step.findings;
    const isNew = isTop || above.state !== step.state || above.connection !== step.connection;
    const number = run.connections.length > 1 ? `#${step.connection + 1} ` : "";
    const element = make(
      "div", "row",
      make("span", `state ${step.state ?? ""}`, isNew && number + (step.state ?? "")),
      make("span", `wire ${step.sender ?? ""} ${step.stroke} ${finding?.level ?? ""}`,
        finding && make("span", "badge", finding.level), step.label),
    );
    element.id = `step-${index}`;
    element.style.top = `${index * ROW_HEIGHT}px`;
    element.setAttribute("role", "option");
    element.setAttribute("aria-selected", index === at);
    element.onclick = () => go(index);
    return element;
  }

  function findingFrom(direction) {
    let index = at + direction;
    while (steps[index] && !steps[index].findings.length) index += direction;
    return steps[index] ? index : at;
  }

  function openRequests({ connection, position }) {
    return steps.slice(0, at + 1)
      .filter((step) => step.connection === connection)
      .flatMap((step) => step.opens)
      .filter((request) => request.until === null || request.until > position);
  }

  function reveal() {
    const top = at * ROW_HEIGHT, lowest = top + 3 * ROW_HEIGHT - scroller.clientHeight;
    scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, lowest), top - 2 * ROW_HEIGHT);
    scroller.setAttribute("aria-activedescendant", `step-${at}`);
    drawRows();
  }

  function go(index) {
    at = Math.max(0, Math.min(index, steps.length - 1));
    reveal();
    for (const [id, target] of Object.entries(buttons)) {
      byId(id).disabled = !steps[target()] || target() === at;
    }
    const step = steps[at];
    if (!step) return showDetails(run.finding ? ruleCard(run.finding) : make("p", "", "No traffic."));
    byId("count").textContent = `${at + 1} of ${steps.length}, ${counted(findingCount, "finding")}`;
    showPicture(run.connections[step.connection].picture, [step.state, step.arrow]);
    const open = openRequests(step), unlisted = open.length - MOST_REQUESTS_LISTED;
    const where = [step.sender && `from the ${step.sender}`, step.line && `line ${step.line}`, step.state ?? "state unknown"];
    showDetails(
      make("h2", "", { outcome: "Outcome", note: "A line of the log" }[step.stroke] ?? step.label),
      make("p", "muted", where.filter(Boolean).join(" · ")),
      step.stroke === "outcome" && make("p", "", step.label),
      step.findings.map(ruleCard),
      make("h3", "", `Open requests: ${open.length || "none"}`),
      open.slice(0, MOST_REQUESTS_LISTED).map(({ sender, label }) => itemRow({ lead: sender, text: label })),
      unlisted > 0 && make("p", "muted", `and ${unlisted} more`),
      step.text && [make("h3", "", step.stroke === "outcome" ? "Evidence" : "Content"), make("pre", "", step.text)],
      run.omission && make("p", "should", `Not in this page: ${run.omission}.`),
    );
  }

  const buttons = {
    back: () => at - 1,
    step: () => at + 1,
    previous: () => findingFrom(-1),
    next: () => findingFrom(1),
  };
  const pageOfRows = () => Math.floor(scroller.clientHeight / ROW_HEIGHT);
  const keys = {
    ArrowUp: buttons.back, k: buttons.back, ArrowDown: buttons.step, j: buttons.step,
    p: buttons.previous, n: buttons.next, Home: () => 0, End: () => steps.length - 1,
    PageUp: () => at - pageOfRows(), PageDown: () => at + pageOfRows(),
  };
  for (const [id, target] of Object.entries(buttons)) byId(id).onclick = () => go(target());
  document.onkeydown = (event) => {
    // A select, and a pane that scrolls, keep their own use of the arrow keys.
    const isTaken = event.target.closest("select") || (event.key.length > 1 && event.target.closest("#details"));
    if (!keys[event.key] || isTaken || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    go(keys[event.key]());
  };
  scroller.onscroll = drawRows;
  new ResizeObserver(reveal).observe(scroller);
  byId("sequence").hidden = byId("controls").hidden = false;
  const select = offer("run", data.runs.map(({ finding }) => finding && `${finding.level}: ${finding.id}`), chooseRun);
  select.parentElement.hidden = !data.runs[0].finding;
  chooseRun(0);
}

if (data.summary) {
  const summary = byId("summary");
  summary.firstChild.textContent = data.headline;
  summary.lastChild.textContent = data.summary;
  summary.hidden = false;
  summary.open = !data.runs.length;
}
if (data.views) exploreMachine();
else if (data.runs.length) playRuns();
