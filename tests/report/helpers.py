"""Reports of small runs, and ways to read them."""

import base64
import csv
import gzip
import json
from html.parser import HTMLParser

from tests import runs
from tests.command_line import invoke
from tsbatch.store.run import Run

HOSTILE = '</script><img src=x onerror="window.hacked=1"> $\\frac{ \\input{x} | `x` *y* & 100% _#^~ \''


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def imported(folder, questions, rows, name="run", last="report", options=()):
    """A finished run of `rows`. `questions` are (id, text, gold answer)."""
    asked = write_lines(
        folder / "set.jsonl", (dict(zip(("id", "question", "answer"), q, strict=True)) for q in questions)
    )
    result = invoke(
        "import",
        write_lines(folder / "rows.jsonl", rows),
        "--run-dir",
        folder / name,
        "--questions",
        asked,
        *options,
    )
    assert result.exit_code == 0, result.output
    run = Run.open(folder / name)
    runs.finish(run, last)
    return run


def counted_rows(model, counts, n):
    """Import rows from {(question id, temperature): correct answers of n}. The right answer is 1."""
    return [
        {"model": model, "question_id": question, "temperature": t, "answer": "1" if sample < c else "2"}
        for (question, t), c in counts.items()
        for sample in range(n)
    ]


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def unpacked(packed):
    return json.loads(gzip.decompress(base64.b64decode(packed)))


def carried_files(run):
    """The files that the page carries, as {name when saved: content}."""
    links = [attributes for _, attributes in Page(run).tags if "data-file" in attributes]
    return {link["download"]: gzip.decompress(base64.b64decode(link["data-file"])) for link in links}


def opening(run):
    """The text of the first screen, as far as the folded topics."""
    text = Page(run).text
    return text[text.index("JavaScript.") : text.index("Model, engine, prompt")]


def plain(pieces, formulas):
    return "".join(piece if isinstance(piece, str) else formulas[piece][0] for piece in pieces)


class Page(HTMLParser):
    def __init__(self, run):
        super().__init__()
        self.text, self.tags, self.cases, self._inside = "", [], [], None
        self.feed((run.results / "report.html").read_text())
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self._inside = self.tags[-1] if tag in ("script", "style") else None
        self.text += " "

    def handle_endtag(self, tag):
        self._inside = None

    def handle_data(self, data):
        if not self._inside:
            self.text += data
        elif self._inside[1] == {"type": "application/octet-stream"}:
            self.cases.append(unpacked(data))

    def values(self, tag, attribute):
        return [
            attributes[attribute] for name, attributes in self.tags if name == tag and attribute in attributes
        ]
