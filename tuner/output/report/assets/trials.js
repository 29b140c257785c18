// The table of trials, and the dialog that shows one. Data only ever becomes text nodes.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const ROWS_AT_ONCE = 50;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function pairs(items) {
  return element("dl", "pairs", ...items.flatMap(([name, text]) => [element("dt", "", name), element("dd", "", text)]));
}

const role = (trial) => [trial.number === data.best && "best", trial.number === data.baseline && "baseline"].filter(Boolean).join(", ");
const outcomeTag = (trial) => element("span", `tag ${trial.outcome}`, trial.outcome);
const figuresOf = (trial) => data.measures.map((title, n) => [title, trial.figures[n][0]]).filter(([, text]) => text);
const configOf = (trial) => data.knobs.map((name, n) => [name, trial.config[n]]);

function titleOf(trial) {
  return element("h2", "", `Trial ${trial.number} `, outcomeTag(trial), " ", element("small", "", role(trial)));
}

function openTrial(number) {
  const trial = data.trials[number];
  const dialog = document.getElementById("trial");
  const close = element("button", "link", "Close");
  close.onclick = () => dialog.close();
  dialog.onclick = (event) => event.target === dialog && dialog.close();
  const commands = [`tuner logs ${data.study} ${number}`];
  if (data.exportable.includes(trial.outcome)) commands.unshift(`tuner export ${data.study} --trial ${number} --out deployment`);
  const config = configOf(trial).map(([name, value], n) => {
    const differs = value !== data.trials[data.baseline].config[n];
    return element("li", differs ? "" : "same", `${name} `, element("b", "", value));
  });
  dialog.replaceChildren(element("div", "",
    element("div", "heading", titleOf(trial), close),
    element("p", "", trial.reason),
    pairs(figuresOf(trial)),
    element("ul", "chips", ...config),
    ...commands.map((command) => element("code", "command", command)),
  ));
  dialog.showModal();
}

function compare(a, b) {
  return typeof a === "number" && typeof b === "number" ? a - b : String(a).localeCompare(b, "en", { numeric: true });
}

function drawTable(section) {
  const numberCell = (trial) => [element("button", "link", trial.number), " ", element("small", "", role(trial))];
  const columns = [
    { title: "Trial", key: (trial) => trial.number, cell: numberCell },
    { title: "Outcome", key: (trial) => trial.outcome, cell: (trial) => [outcomeTag(trial)] },
    ...data.measures.map((title, n) => (
      { title, kind: "number", key: (trial) => trial.figures[n][1], cell: (trial) => [trial.figures[n][0]] })),
    ...data.knobs.slice(0, data.varying).map((title, n) => (
      { title, kind: "knob", key: (trial) => trial.config[n], cell: (trial) => [trial.config[n]] })),
  ];
  const [filter, body, more] = ["select", "tbody", ".more"].map((selector) => section.querySelector(selector));
  let sortedBy = columns[0], direction = 1, limit = ROWS_AT_ONCE;

  function draw() {
    const trials = data.trials.filter((trial) => !filter.value || trial.outcome === filter.value);
    trials.sort((first, second) => {
      const [a, b] = [sortedBy.key(first), sortedBy.key(second)];
      return a === null || b === null ? (a === null) - (b === null) : direction * compare(a, b); // blanks go last
    });
    body.replaceChildren(...trials.slice(0, limit).map((trial) => {
      const cells = columns.map((column) => element("td", column.kind, ...column.cell(trial)));
      const row = element("tr", trial.number === data.best ? "winners" : "", ...cells);
      row.dataset.trial = trial.number;
      return row;
    }));
    for (const column of columns) {
      column.heading.setAttribute("aria-sort", column !== sortedBy ? "none" : direction > 0 ? "ascending" : "descending");
    }
    more.hidden = trials.length <= limit;
    more.textContent = `Show more (${limit.toLocaleString("en")} of ${trials.length.toLocaleString("en")})`;
  }

  for (const column of columns) {
    column.heading = element("th", column.kind, element("button", "", column.title));
    column.heading.onclick = () => {
      direction = column === sortedBy ? -direction : column.kind === "number" ? -1 : 1;
      sortedBy = column;
      draw();
    };
  }
  section.querySelector("thead").append(element("tr", "", ...columns.map((column) => column.heading)));
  const counts = new Map();
  for (const { outcome } of data.trials) counts.set(outcome, (counts.get(outcome) ?? 0) + 1);
  filter.append(new Option("All outcomes", ""), ...[...counts].map(([name, n]) => new Option(`${name} (${n})`, name)));
  filter.onchange = draw;
  more.onclick = () => { limit *= 4; draw(); };
  draw();
}

document.addEventListener("click", (event) => {
  const number = event.target.closest("[data-trial]")?.dataset.trial;
  if (number) openTrial(Number(number));
});
if (data.trials.length) drawTable(document.getElementById("trials"));
