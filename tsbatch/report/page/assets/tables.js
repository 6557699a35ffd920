// Lets the reader sort a table and choose its K, and keeps the table's files the same as what is shown.

const SEPARATORS = { tex: " & ", md: " | " };

class ShownTable {
  // `byK.columns` gives, for each column that follows K, each row's text at K = 1, 2, 3, ...
  constructor(table, byK, files) {
    Object.assign(this, { table, byK, files, heads: [...table.tHead.rows[0].cells], rows: [...table.tBodies[0].rows] });
    for (const head of this.heads) {
      head.firstElementChild.onclick = () => {
        const ascends = head.ariaSort ? head.ariaSort === "descending" : head.classList.contains("words");
        for (const other of this.heads) other.ariaSort = other !== head ? null : ascends ? "ascending" : "descending";
        this.update();
      };
    }
    if (byK.k) this.offerK(table.closest(".card").querySelector(".controls"));
  }

  offerK(root) {
    const largest = Math.max(...Object.values(this.byK.columns).flatMap((column) => column.map((texts) => texts.length)));
    const field = make("input", { type: "number", min: 1, max: largest, ariaLabel: "K" });
    const slider = make("input", { type: "range", min: 0, max: Math.log2(largest), step: "any", ariaLabel: "Slide K" });
    const bounded = (k) => Math.min(largest, Math.max(1, Math.round(k) || this.byK.k));
    this.restore = () => {
      this.k = bounded(address.choices.get("k"));
      if (document.activeElement !== field) field.value = this.k;
      if (document.activeElement !== slider) slider.value = Math.log2(this.k);
      this.update();
    };
    const choose = (k) => (address.record(root, { k: bounded(k) }), restoreChoices());
    field.oninput = () => field.value && choose(field.value);
    field.onchange = () => (field.value = this.k);
    slider.oninput = () => choose(2 ** slider.value);
    root.append(make("label", {}, "Samples a question, K ", field), slider);
  }

  withK(heading) {
    return heading.replace(/\d[\d,]*/, count(this.k));
  }

  update() {
    for (const [column, texts] of Object.entries(this.byK.columns)) {
      const heading = this.heads[column].firstElementChild;
      heading.textContent = this.withK(heading.textContent);
      this.rows.forEach(({ cells }, row) => {
        cells[column].textContent = texts[row][this.k - 1] ?? "–";
        cells[column].dataset.heading = heading.textContent;
      });
    }
    const rows = this.sorted();
    this.table.tBodies[0].append(...rows);
    for (const [link, text] of this.files) offer(link, new Blob([this.asShown(text, link.download.split(".").at(-1), rows)]));
    fitTable(this.table.parentElement);
  }

  // Rows without a number come last, whichever way the others go.
  sorted() {
    const head = this.heads.find(({ ariaSort }) => ariaSort);
    if (!head) return this.rows;
    const [isText, sign] = [head.classList.contains("words"), head.ariaSort === "ascending" ? 1 : -1];
    const text = (row) => row.cells[head.cellIndex].textContent.trim();
    const value = (row) => parseFloat(text(row).replaceAll(",", "").replace("−", "-").replace("<", ""));
    const byText = (a, b) => text(a).localeCompare(text(b), "en", { numeric: true });
    const isEmpty = (row) => !isText && Number.isNaN(value(row));
    return this.rows.toSorted((a, b) => isEmpty(a) - isEmpty(b) || sign * (isText || isEmpty(a) ? byText(a, b) : value(a) - value(b)));
  }

  // Puts the reader's K and order into a file of table.py, whose rows are the lines that hold a separator.
  asShown(text, kind, rows) {
    const lines = text.split("\n");
    const [header, ...others] = lines.filter((line) => line.includes(SEPARATORS[kind]));
    const body = others.filter((line) => line !== header);
    const waiting = [...rows];
    const shown = lines.map((line) => {
      if (!line.includes(SEPARATORS[kind])) return line;
      const row = line === header ? null : waiting.shift();
      const cells = (row ? body[this.rows.indexOf(row)] : line).split(SEPARATORS[kind]);
      for (const column of Object.keys(this.byK.columns)) {
        const figure = row?.cells[column].textContent.replace("–", kind === "tex" ? "--" : "–");
        cells[column] = row ? cells[column].replace(/^\S+/, figure) : this.withK(cells[column]);
      }
      return cells.join(SEPARATORS[kind]);
    });
    return shown.join("\n");
  }
}

async function openTable(table) {
  const read = async (link) => [link, await unpack(link.dataset.file).text()];
  const files = await Promise.all(all("[data-file]", table.closest(".card")).map(read));
  const byK = table.dataset.byK ? await unpack(table.dataset.byK).json() : { columns: {} };
  return new ShownTable(table, byK, files);
}

function offer(link, blob) {
  URL.revokeObjectURL(link.href);
  link.href = URL.createObjectURL(blob);
}

async function offerFile(link) {
  const blob = await unpack(link.dataset.file).blob();
  if (!link.href) offer(link, blob);
}

// A table that is too wide is first set tighter. If that is not enough, each row becomes a card.
function fitTable(box) {
  for (const form of ["", "tight", "cards"]) {
    box.dataset.form = form;
    if (box.scrollWidth <= box.clientWidth) return;
  }
}
