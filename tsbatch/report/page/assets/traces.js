// Shows the grid of questions and arms, and the answers and traces of one cell. cases.py packs its data.

const VERDICTS = ["wrong", "correct", "no answer", "grader timeout", "grader error"];
const JUDGEMENTS = ["", "accepted by the judge", "rejected by the judge", "unjudged"];
const CORRECT = 1;
const ROWS_AT_ONCE = 200;
const MOST_ARMS_BESIDE = 18; // A wider grid stands above the traces, not beside them.
const SMALLEST_FORMULA = 0.6; // A formula that would have to shrink further to fit is shown as written.
const ALIKE = [/['‘’ʼ]/g, /["“”]/g, /[-‐‑–—−]/g, /\s+/g];
const ORDERS = {
  "rarest successes first": (question) => question.rate || 2,
  "easiest first": (question) => -question.rate,
  "in the data set's order": (question) => question.index,
};

const armName = (label) => (/^\d/.test(label) ? `T = ${label}` : label);
const quoted = (word) => (/^[\w./:@+][\w./:@+-]*$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
const written = (pieces, formulas) => pieces.map((piece) => (typeof piece === "string" ? piece : formulas[piece][0])).join("");

// Gives a pattern for each word of a search, and for each phrase in quotes. Marks that look alike find each other.
function patternsOf(search) {
  const terms = search.match(/["“][^"“”]+["”]|\S+/g) ?? [];
  const literal = (term) => term.replace(/^["“](.+)["”]$/, "$1").replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return terms.map((term) => new RegExp(ALIKE.reduce((text, marks) => text.replace(marks, marks.source), literal(term)), "i"));
}

function commonest(numbers) {
  const counts = new Map();
  for (const number of numbers) if (number) counts.set(number, (counts.get(number) ?? 0) + 1);
  return [...counts].sort((a, b) => b[1] - a[1])[0]?.[0] ?? 0;
}

function mathematics([tag, attributes, ...children]) {
  const element = document.createElementNS("http://www.w3.org/1998/Math/MathML", tag);
  for (const [name, value] of Object.entries(attributes || {})) element.setAttribute(name, value);
  element.append(...children.map((child) => (typeof child === "string" ? child : mathematics(child))));
  return element;
}

// MathML never breaks a line, so a formula is cut after its outermost operators into parts between which one can.
function formula([source, [, attributes, body]]) {
  const parts = [[]];
  const items = body?.[0] === "mrow" && !body[1] ? body.slice(2) : [body ?? ""];
  items.forEach((item, place) => {
    const isOperator = /^[=<>≤≥≈≡⇒⟹→+−×⋅]$/.test(item[2]) || (item[2] === "," && !/^\d{3}/.test(items[place + 1]?.[2]));
    parts.at(-1).push(item);
    if ((isOperator && parts.at(-1).length > 1) || item[0] === "mtext") parts.push([]);
  });
  const displaystyle = attributes.display === "block";
  const shown = parts.filter((part) => part.length).map((part) => mathematics(["math", { displaystyle }, ...part]));
  return make("span", { className: displaystyle ? "formula apart" : "formula" }, ...shown, make("code", {}, source));
}

class CaseStudy {
  constructor(root, data, texts) {
    Object.assign(this, { root, data, texts, traces: new Map(), shown: ROWS_AT_ONCE, patterns: [] });
    this.questions = data.questions.map(([id, difficulty, answers, cells, rate], index) => {
      const [[head, , tail], gold] = texts.questions[index];
      const text = written([...head, " ", ...tail], texts.formulas);
      const words = `${id} ${text} ${written(gold, texts.formulas)}`;
      return { id, difficulty, answers, cells, index, text, words, rate };
    });
    for (const [question, arm, ...trace] of data.traces) {
      const key = `${question} ${arm}`;
      this.traces.set(key, [...(this.traces.get(key) ?? []), trace]);
    }
    this.usualSizes = data.arms.map((_, arm) => commonest(this.questions.map((question) => question.cells[arm][0])));
    this.isThinned = this.questions.some((q) => q.cells.some(([n], arm) => n && !this.traces.has(`${q.index} ${arm}`)));
    const oninput = () => this.filter();
    const choice = (ariaLabel, names) => make("select", { ariaLabel, oninput }, ...names.map((name) => new Option(name)));
    const kinds = ["easy", "medium", "hard", "impossible"].filter((kind) => this.questions.some((q) => q.difficulty === kind));
    this.filters = {
      search: make("input", { type: "search", placeholder: "Search for words or an id", ariaLabel: "Search", oninput }),
      within: choice("Where to search", data.traces.length ? ["in questions", "in traces"] : ["in questions"]),
      difficulty: choice("Difficulty", ["any difficulty", ...kinds]),
      order: choice("Order", Object.keys(ORDERS)),
    };
    this.source = make("input", { type: "checkbox", oninput: () => this.show(...this.selected) });
    this.tally = make("p", { className: "note", role: "status" });
    this.grid = make("div", { className: "grid", onkeydown: (event) => this.move(event) });
    this.detail = make("div", { className: "detail" });
    const toggle = make("label", {}, this.source, " LaTeX as written");
    const panes = make("div", { className: data.arms.length > MOST_ARMS_BESIDE ? "panes stacked" : "panes" }, this.grid, this.detail);
    this.sideways = make("p", { className: "note hint" }, "The grid scrolls sideways to more temperatures.");
    root.append(make("div", { className: "controls" }, ...Object.values(this.filters), toggle), this.tally, this.sideways, panes);
  }

  // Shows the filters and the cell that the address names. If they are those in sight, open traces stay open.
  restore() {
    const { choices } = address;
    if (this.recorded === this.named()) return;
    this.recorded = this.named();
    for (const [name, control] of Object.entries(this.filters)) {
      control.value = choices.get(name) ?? "";
      if (control.selectedIndex < 0) control.selectedIndex = 0;
    }
    const listed = this.listed();
    const question = this.questions.find(({ id }) => id === choices.get("question")) ?? listed[0] ?? this.questions[0];
    const arm = this.data.arms.indexOf(choices.get("arm"));
    this.shown = Math.max(ROWS_AT_ONCE, listed.indexOf(question) + 20);
    this.drawGrid();
    this.show(question, arm >= 0 ? arm : this.firstArm(question));
    this.scrollToCell();
  }

  named() {
    return JSON.stringify(["question", "arm", ...Object.keys(this.filters)].map((name) => address.choices.get(name)));
  }

  // Shrinks each formula that is wider than its room. All are measured before any is changed, which is faster.
  fit() {
    this.sideways.hidden = this.grid.scrollWidth <= this.grid.clientWidth;
    const formulas = all(".formula", this.detail).filter((one) => one.checkVisibility());
    for (const one of formulas) one.classList.remove("written"), one.removeAttribute("style");
    const widest = (one) => Math.max(...all("math", one).map((part) => part.scrollWidth));
    const scales = formulas.map((one) => (one.parentElement.clientWidth - 20) / widest(one));
    formulas.forEach((one, number) => {
      if (scales[number] < SMALLEST_FORMULA) one.classList.add("written");
      else if (scales[number] < 1) one.style.fontSize = `${scales[number]}em`;
    });
  }

  // Scrolls the grid, and not the page, to the chosen cell.
  scrollToCell() {
    const cell = this.grid.querySelector("[aria-pressed]")?.getBoundingClientRect();
    const grid = this.grid.getBoundingClientRect();
    if (cell) this.grid.scrollBy(cell.left - grid.left - grid.width / 2, cell.top - grid.top - 120);
  }

  filter() {
    const listed = this.listed();
    this.drawGrid();
    const exact = listed.find(({ id }) => id.toLowerCase() === this.phrase);
    const question = exact ?? listed[0];
    if (question) this.show(question, this.firstArm(question));
    else this.detail.hidden = true;
    this.scrollToCell();
    this.record();
  }

  record() {
    const chosen = Object.entries(this.filters).map(([name, control]) => [name, control.selectedIndex === 0 ? "" : control.value]);
    const [question, arm] = this.selected;
    address.record(this.root, { question: question.id, arm: this.data.arms[arm], ...Object.fromEntries(chosen) });
    this.recorded = this.named();
  }

  get phrase() {
    return this.filters.search.value.trim().toLowerCase();
  }

  get searchesTraces() {
    return this.phrase !== "" && this.filters.within.selectedIndex === 1;
  }

  matches(text) {
    return this.patterns.every((pattern) => pattern.test(text));
  }

  holdsPhrase(trace) {
    const [head, , tail] = trace.at(-1);
    return this.matches((trace.words ??= written([...head, " ", ...tail], this.data.formulas)));
  }

  hasMatchingTrace(question, arm) {
    return this.traces.get(`${question.index} ${arm}`)?.some((trace) => this.holdsPhrase(trace));
  }

  firstArm(question) {
    const tests = [(_, arm) => this.searchesTraces && this.hasMatchingTrace(question, arm), ([, c]) => c > 0, ([n]) => n > 0];
    return tests.map((test) => question.cells.findIndex(test)).find((arm) => arm >= 0) ?? 0;
  }

  listed() {
    const { difficulty, order } = this.filters;
    const { phrase, searchesTraces } = this;
    this.patterns = patternsOf(phrase);
    const matches = (q) => (searchesTraces ? q.cells.some((_, arm) => this.hasMatchingTrace(q, arm)) : this.matches(q.words));
    const key = (question) => (question.id.toLowerCase() === phrase ? -2 : ORDERS[order.value](question));
    return this.questions
      .filter((question) => (!difficulty.selectedIndex || question.difficulty === difficulty.value) && matches(question))
      .sort((a, b) => key(a) - key(b));
  }

  drawGrid(most = this.shown) {
    const questions = this.listed();
    const heading = (name, below) => make("th", { scope: "col" }, name, make("small", {}, below));
    const arms = this.data.arms.map((label, arm) => heading(label, `of ${count(this.usualSizes[arm])}`));
    const rows = questions.slice(0, most).map((question) => {
      const name = question.id.length > 18 ? `…${question.id.slice(-17)}` : question.id;
      const cells = question.cells.map((_, arm) => make("td", {}, this.cell(question, arm)));
      return make("tr", {}, make("th", { scope: "row", title: `${question.id}: ${question.text.slice(0, 300)}` }, name), ...cells);
    });
    const head = make("thead", {}, make("tr", {}, heading("Question", "correct"), ...arms));
    this.grid.replaceChildren(make("table", {}, head, make("tbody", {}, ...rows)));
    const { search, within, difficulty } = this.filters;
    const reasons = [difficulty.selectedIndex && `are ${difficulty.value}`, this.phrase && `match “${search.value}” ${within.value}`].filter(Boolean);
    this.tally.textContent = `${count(questions.length)} of ${count(this.questions.length)} questions${reasons.length ? ": those that " : ""}${reasons.join(" and ")}`;
    this.root.closest(".card").querySelector(".differs").hidden = !reasons.length;
    if (!questions.length) this.grid.append(make("p", { className: "note" }, "No question matches."));
    if (questions.length > most) {
      const onclick = () => ((this.shown *= 4), this.drawGrid());
      this.grid.append(make("button", { className: "more", onclick }, "Show more"));
    }
    this.highlight();
  }

  cell(question, arm) {
    const [n, c, , , shade] = question.cells[arm];
    const title = `${question.id} at ${armName(this.data.arms[arm])}: ${count(c)} of ${count(n)} correct`;
    const text = !n ? "–" : n === this.usualSizes[arm] ? `${c}` : `${c}/${n}`;
    const button = make("button", { className: `cell shade-${shade}`, title, ariaLabel: title, tabIndex: -1 }, text);
    button.classList.toggle("traced", this.isThinned && this.traces.has(`${question.index} ${arm}`));
    button.classList.toggle("faded", this.searchesTraces && !this.hasMatchingTrace(question, arm));
    button.dataset.cell = `${question.index} ${arm}`;
    button.onclick = () => this.select(question, arm);
    return button;
  }

  highlight() {
    for (const old of this.grid.querySelectorAll("[aria-pressed], [tabindex='0']")) Object.assign(old, { ariaPressed: null, tabIndex: -1 });
    const [question, arm] = this.selected ?? [{}];
    const button = this.grid.querySelector(`[data-cell="${question.index} ${arm}"]`);
    if (button) button.ariaPressed = "true";
    Object.assign(button ?? this.grid.querySelector(".cell") ?? {}, { tabIndex: 0 });
  }

  move(event) {
    const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
    const cell = event.target.closest("td");
    if (!step || !cell) return;
    event.preventDefault();
    const row = cell.closest("table").rows[cell.parentElement.rowIndex + step[0]];
    const next = row?.cells[cell.cellIndex + step[1]]?.querySelector(".cell");
    next?.focus();
    next?.click();
  }

  // Splits a text around the words that are searched for, and marks each place.
  marked(text) {
    const pattern = this.patterns.map(({ source }) => source).filter((source) => source.length > 1).join("|");
    if (!pattern) return [text];
    return text.split(new RegExp(`(${pattern})`, "i")).map((part, index) => (index % 2 ? make("mark", {}, part) : part));
  }

  rich(pieces, formulas) {
    const standsApart = (piece) => !this.source.checked && typeof piece === "number" && formulas[piece][1][1].display === "block";
    return pieces.flatMap((piece, index) => {
      if (typeof piece === "string") {
        const text = standsApart(pieces[index - 1]) ? piece.trimStart() : piece;
        return this.marked(standsApart(pieces[index + 1]) ? text.trimEnd() : text);
      }
      return this.source.checked ? this.marked(formulas[piece][0]) : formula(formulas[piece]);
    });
  }

  excerpt([head, leftOut, tail], formulas) {
    const gap = leftOut ? [make("span", { className: "gap" }, `[${count(leftOut)} characters left out]`)] : [];
    return make("div", { className: "text" }, ...this.rich(head, formulas), ...gap, ...this.rich(tail, formulas));
  }

  select(question, arm) {
    this.show(question, arm);
    this.record();
    if (this.detail.getBoundingClientRect().top < 0) this.detail.scrollIntoView();
  }

  show(question, arm) {
    this.selected = [question, arm];
    this.detail.hidden = false;
    this.highlight();
    const [n, c, entropy] = question.cells[arm];
    const [text, gold] = this.texts.questions[question.index];
    const label = this.data.arms[arm];
    const facts = [n ? `${count(c)} of ${count(n)} correct` : "no traces"];
    if (question.difficulty !== "unknown") facts.push(question.difficulty);
    if (entropy !== null) facts.push(`mean entropy ${entropy} nats`);
    const marks = this.root.dataset.marks.split(";").filter(Boolean).flatMap((name) => [" ", make("span", { className: "mark" }, name)]);
    const options = `--model=${quoted(this.data.model)} --dataset=${quoted(this.data.dataset)} --temperature=${quoted(label)}`;
    const command = `tsbatch show ${quoted(this.root.dataset.run)} ${options} ${question.id.startsWith("-") ? "-- " : ""}${quoted(question.id)}`;
    this.detail.replaceChildren(
      make(
        "header",
        {},
        make("h4", {}, `Question ${question.id} at ${armName(label)}`),
        gold.length ? make("div", { className: "gold" }, make("b", {}, "Gold answer: "), ...this.rich(gold, this.texts.formulas)) : "",
        make("p", { className: "note" }, facts.join(" · "), ...marks),
      ),
      this.excerpt(text, this.texts.formulas),
      ...this.answers(question, arm),
      ...(this.data.traces.length ? [...this.examples(question, arm), make("h5", {}, "To read every trace"), make("pre", {}, command)] : []),
    );
    this.fit();
  }

  answers(question, arm) {
    const [n, , , counts] = question.cells[arm];
    const row = (answer, verdict, traces) =>
      make("tr", {}, make("td", {}, ...answer), make("td", {}, verdict), make("td", {}, count(traces), " ", make("progress", { value: traces / n })));
    const rows = counts.map(([answer, verdict, traces]) =>
      row(answer < 0 ? ["–"] : this.rich(question.answers[answer], this.data.formulas), this.verdict(verdict), traces),
    );
    const rest = counts.reduce((left, [, , traces]) => left - traces, n);
    if (rest) rows.push(row([make("i", {}, "other answers")], "", rest));
    return n ? [make("h5", {}, "Answers"), make("table", { className: "answers" }, make("tbody", {}, ...rows))] : [];
  }

  verdict(verdict) {
    return make("span", { className: verdict === CORRECT ? "right" : "wrong" }, VERDICTS[verdict]);
  }

  examples(question, arm) {
    const held = (other) => this.traces.get(`${question.index} ${other}`);
    const heading = make("h5", {}, "Traces");
    if (!held(arm)) {
      const others = this.data.arms.flatMap((label, other) =>
        held(other) ? [" ", make("button", { onclick: () => this.select(question, other) }, armName(label))] : [],
      );
      const text = `This page holds no trace of this cell.${others.length ? " It has some of this question at" : ""}`;
      return [heading, make("p", { className: "note" }, text, ...others)];
    }
    const seen = new Set();
    const traces = held(arm).toSorted((a, b) => (b[1] === CORRECT) - (a[1] === CORRECT));
    const cards = traces.map((trace) => {
      const [sample, verdict, judgement, tokens, entropy, truncated, text] = trace;
      const facts = [`sample ${sample}`, tokens >= 0 && `${count(tokens)} tokens`, entropy !== null && `entropy ${entropy}`];
      const rest = [...facts, truncated && "truncated", JUDGEMENTS[judgement]].filter(Boolean).join(" · ");
      const open = this.searchesTraces ? this.holdsPhrase(trace) : !seen.has(verdict === CORRECT);
      seen.add(verdict === CORRECT);
      return make("details", { className: "trace", open }, make("summary", {}, this.verdict(verdict), ` · ${rest}`), this.excerpt(text, this.data.formulas));
    });
    return [heading, ...cards];
  }
}

async function openCases(root) {
  const scripts = [root.querySelector("script"), document.getElementById(root.dataset.questions)];
  return new CaseStudy(root, ...(await Promise.all(scripts.map((script) => unpack(script.textContent).json()))));
}
