"""The run keeps its own copy of its questions, and of their prompts as each model reads them.

Samples know a question by its line in these files. So a file is read only if it is the very one that run.yaml
records: any other could set a trace against another question's gold answer.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from io import BufferedReader
from itertools import islice
from pathlib import Path
from typing import Any

from tsbatch.config.pairs import Pair
from tsbatch.control import NotReady
from tsbatch.engines import Prompt
from tsbatch.errors import InputError
from tsbatch.names import digest, slug
from tsbatch.region import members, span_of
from tsbatch.store.files import check_format, json_line, write_json_lines
from tsbatch.store.run import Run
from tsbatch.tasks import Question
from tsbatch.thinking import Thinking, thinking_after


class LostQuestions(InputError):
    """A file of questions or prompts is gone, damaged or from another run."""


def _name(dataset: str, kind: str = "questions") -> str:
    return f"questions/{slug(dataset)}/{kind}.jsonl"


def _prompts_name(pair: Pair) -> str:
    return _name(pair.dataset.label, f"prompts.{slug(pair.model.label)}")


def question_digest(question: Question) -> str:
    """Return a digest of all that the question's grades depend on."""
    return digest(question.id, question.text, question.answer, dict(question.data))


def dataset_digest(questions: Iterable[Question]) -> str:
    """Return the digest of a data set's questions that run.yaml records."""
    return digest([[question_digest(question), list(question.solutions)] for question in questions])


def write_questions(run: Run, dataset: str, questions: Sequence[Question], draft: Path) -> None:
    """Write the data set's files into the `draft` of a change, and enter them in the manifest."""
    # Apart, as a code set's tests are a hundred times its text and only grading reads them.
    grading = [{"solutions": list(q.solutions), "data": q.data} for q in questions]
    _write(run, _name(dataset, "grading"), grading, draft)
    _write(run, _name(dataset), [{"id": q.id, "text": q.text, "answer": q.answer} for q in questions], draft)


def write_prompts(run: Run, pair: Pair, prompts: Sequence[Prompt], draft: Path) -> None:
    """Write the pair's prompts into the `draft` of a change, and enter them in the manifest."""
    _write(run, _prompts_name(pair), [vars(prompt) for prompt in prompts], draft)


def _write(run: Run, name: str, rows: Sequence[dict[str, Any]], draft: Path) -> None:
    """Write the rows, unless the run has them already: on NFS, replacing a file fails those that read it."""
    path = run.path / name
    if not _holds(path, rows):
        path = draft / name
        write_json_lines(path, rows)
    with path.open("rb") as file:
        run.manifest.checksums[name] = _checksum(file)


def _holds(path: Path, rows: Sequence[dict[str, Any]]) -> bool:
    with suppress(FileNotFoundError), path.open("rb") as file:
        return all(file.readline() == json_line(row).encode() for row in rows) and not file.read(1)
    return False


def read_questions(run: Run, dataset: str, start: int = 0, stop: int | None = None) -> list[Question]:
    """Return the questions numbered `start` to `stop - 1`, without their solutions and grading data."""
    _check_without_checksums(run, dataset)
    stop = run.manifest.datasets[dataset].count if stop is None else stop
    return [Question(**row) for row in _rows(run, _name(dataset), start, stop)]


def read_whole_questions(run: Run, dataset: str, start: int = 0, stop: int | None = None) -> list[Question]:
    """Return the questions numbered `start` to `stop - 1`, with all that grading needs.

    Raises NotReady if a launch has changed them since `run` was opened.
    """
    _check_without_checksums(run, dataset)
    record = run.manifest.datasets[dataset]
    questions = list(_whole_questions(run, dataset, start, record.count if stop is None else stop))
    if Run.exists(run.path) and Run.open(run.path).manifest.datasets[dataset].digest != record.digest:
        raise NotReady(f"A launch has changed the questions of {dataset} meanwhile. Run the command again.")
    return questions


def _whole_questions(run: Run, dataset: str, start: int, stop: int) -> Iterator[Question]:
    files = (_rows(run, _name(dataset, kind), start, stop) for kind in ("questions", "grading"))
    return (Question(**row, **grading) for row, grading in zip(*files, strict=True))


def read_prompts(run: Run, pair: Pair, questions: int) -> dict[int, Prompt]:
    """Return, by number, the prompts of the questions in a mask. An imported run has none."""
    return dict(_prompts_of(run, pair, questions))


def thinking_of(run: Run, pair: Pair, questions: int) -> dict[int, Thinking]:
    """Return, by number, what the prompt of each question in a mask shows of the model's thinking."""
    tags, prompts = pair.thinking_tags, _prompts_of(run, pair, questions)
    return {number: thinking_after(each.text, each.chat[-1]["content"], tags) for number, each in prompts}


def _prompts_of(run: Run, pair: Pair, questions: int) -> Iterator[tuple[int, Prompt]]:
    if questions and not run.manifest.imported:
        start, stop = span_of(questions)
        wanted, rows = set(members(questions)), _rows(run, _prompts_name(pair), start, stop)
        yield from ((number, Prompt(**row)) for number, row in enumerate(rows, start) if number in wanted)


def stream_prompts(run: Run, pair: Pair) -> Iterator[Prompt]:
    """Yield every prompt that the pair has, in order. A pair that left the config may have only the first."""
    rows = _rows(run, _prompts_name(pair), 0, None)
    # In format 1, a launch that broke off may have left prompts of questions that the run never took in.
    return (Prompt(**row) for row in islice(rows, run.manifest.datasets[pair.dataset.label].count))


def longest_prompt(prompts: Iterable[Prompt], questions: int) -> tuple[int, int]:
    """Return the tokens and the number of the longest prompt among the questions in a mask."""
    in_use = set(members(questions))
    return max(((len(p.token_ids), n) for n, p in enumerate(prompts) if n in in_use), default=(0, 0))


def lost_question_files(run: Run) -> list[Path]:
    """List the files of questions and prompts that are gone, or have another size than run.yaml records."""
    names = [_name(d.label, kind) for d in run.config.datasets for kind in ("questions", "grading")]
    if not run.manifest.imported:
        names += map(_prompts_name, run.pairs)

    def is_lost(name: str) -> bool:
        path, recorded = run.path / name, run.manifest.checksums.get(name)
        return not path.exists() or bool(recorded and not recorded.startswith(f"{path.stat().st_size}-"))

    return [run.path / name for name in names if is_lost(name)]


def check_question_files(run: Run) -> None:
    """Raise LostQuestions unless every data set has its own questions, and every pair its prompts."""
    for path in lost_question_files(run):
        raise _lost(run, path, "is not the file that run.yaml records" if path.exists() else "is gone")
    for dataset in run.config.datasets:
        read_questions(run, dataset.label, 0, 0)


def _rows(run: Run, name: str, start: int, stop: int | None) -> Iterator[dict[str, Any]]:
    path, number = run.path / name, start
    try:
        with path.open("rb") as file:
            _check(run, name, file)
            for line in islice(file, start, stop):
                row = json.loads(line)
                check_format(row.pop("format"), path)
                number += 1
                yield row
        if stop is not None and number < stop:
            raise ValueError("it ends early")
    except FileNotFoundError:
        raise _lost(run, path, "is gone") from None
    except (ValueError, KeyError) as error:
        raise _lost(run, path, f"is damaged at line {number + 1} ({error})") from error


def _check(run: Run, name: str, file: BufferedReader) -> None:
    """Compare an open file with its checksum, once for as long as it stays the same."""
    status = os.fstat(file.fileno())
    version = name, status.st_ino, status.st_size, status.st_ctime_ns
    if name not in run.manifest.checksums or version in run.checked:
        return
    found = _checksum(file)
    # A launch may have added questions since this job opened the run. The others then keep their lines.
    if found != run.manifest.checksums[name] and found != Run.open(run.path).manifest.checksums.get(name):
        raise _lost(run, run.path / name, "is not the file that run.yaml records")
    run.checked.add(version)


def _check_without_checksums(run: Run, dataset: str) -> None:
    """Check the files of format 1, for which run.yaml has only a digest of the questions' content."""
    if _name(dataset) in run.manifest.checksums or dataset in run.checked:
        return
    record = run.manifest.datasets[dataset]
    if dataset_digest(_whole_questions(run, dataset, 0, record.count)) != record.digest:
        if _name(dataset) not in (now := Run.open(run.path)).manifest.checksums:
            raise _lost(run, run.path / _name(dataset), "is not the file that run.yaml records")
        read_questions(now, dataset, 0, 0)
    run.checked.add(dataset)


def _checksum(file: BufferedReader) -> str:
    found = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    size = file.tell()
    file.seek(0)
    return f"{size}-{found}"


def _lost(run: Run, path: Path, fault: str) -> LostQuestions:
    again = "Import its samples into a new --run-dir"
    if not run.manifest.imported:
        again = "Launch the run's config again, which writes it anew"
    return LostQuestions(
        f"{path} {fault}. {again}, or restore questions/ from a copy of this run. Another run's will not "
        "do, as it may number the questions differently."
    )
