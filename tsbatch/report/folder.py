"""Writes the files of a report.

They replace those of an earlier report only once all of them are written.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tsbatch.formats import write_table
from tsbatch.report.figures.look import Look
from tsbatch.report.figures.picture import Picture
from tsbatch.store.changes import changing_results
from tsbatch.store.files import FORMAT, publish, read_json, temporary, write_json
from tsbatch.store.run import Run

LISTING = "report.json"


class Folder:
    """A folder writes a report's files, and remembers their names. A name is a path within the folder.

    `earlier` is where the files of the last report lie, if that is another place.
    """

    def __init__(self, path: Path, earlier: Path | None = None) -> None:
        self.path, self.earlier = path, earlier or path
        self.written: list[str] = []

    def write(self, name: str, content: bytes) -> None:
        """Write a file whole."""
        path = self.path / name
        self.written.append(name)
        with temporary(path.parent) as written:
            written.write_bytes(content)
            publish(written, path)

    def write_csv(self, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        """Write rows as a CSV file."""
        self.written.append(name)
        write_csv(self.path / name, rows)

    def keep(self, names: Sequence[str], stamp: str) -> bool:
        """Keep files of an earlier report if every one of them holds `stamp`, and say whether they did."""
        try:
            contents = {name: (self.earlier / name).read_bytes() for name in names}
        except OSError:
            return False
        if not all(stamp.encode() in content for content in contents.values()):
            return False
        for name, content in contents.items():
            self.write(name, content)
        return True

    def read(self, name: str) -> bytes:
        return (self.path / name).read_bytes()

    def save(self, picture: Picture) -> None:
        """Save a picture as PDF, PNG and CSV."""
        self.write_csv(f"{picture.stem}.csv", picture.rows())
        self.write_drawn(picture, picture.draw(Look()))

    def write_drawn(self, picture: Picture, files: Mapping[str, bytes]) -> None:
        """Write what `picture.draw` has returned."""
        for extension, content in files.items():
            self.write(f"{picture.stem}.{extension}", content)


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write rows of plain Python values as CSV. A column is of the widest type that it holds."""
    kinds: dict[str, set[type]] = {}
    for row in rows:
        for name, value in row.items():
            kinds.setdefault(name, set()).add(type(value))
    columns = {
        name: next((k for k in (str, float, int, bool) if k in held), float) for name, held in kinds.items()
    }
    write_table(path, ({**row, "format": FORMAT} for row in rows), columns | {"format": int})


@contextmanager
def replacing_report(run: Run) -> Iterator[Folder]:
    """Give a hidden folder to write a report to, which then replaces the last report.

    If the block raises, the last report stays as it was.
    """
    with changing_results(run.path) as (draft, outdated):
        folder = Folder(draft, earlier=run.results)
        yield folder
        outdated |= set((read_json(run.results / LISTING) or {}).get("files", ())) - set(folder.written)
        write_json(draft / LISTING, {"files": sorted(set(folder.written))})
