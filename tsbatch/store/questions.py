"""The run keeps its own copy of its questions, and of their prompts as each model reads them.

Samples know a question by its line in these files. So a file is read only if it is the very one that run.yaml
records: any other could set a trace against another question's gold answer.
"""

import os
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import compress, islice, repeat
from pathlib import Path
from typing import Any, BinaryIO

from tsbatch.config.pairs import Pair
from tsbatch.control import NotReady
from tsbatch.engines import Prompt
from tsbatch.errors import InputError
from tsbatch.formats.json_text import parse_json
from tsbatch.formats.scratch import ScratchList
from tsbatch.names import digest, digest_of_list, slug
from tsbatch.region import flags_of, members, span_mask, span_of
from tsbatch.store.files import check_format, checksum, sync, write_json_lines
from tsbatch.store.own_rows import own_rows_name, write_own_rows
from tsbatch.store.question_list import Questions
from tsbatch.store.run import Run
from tsbatch.tasks import Question
from tsbatch.thinking import Thinking, thinking_after

_MOST_PROMPTS_IN_MEMORY = 100_000
_UNKNOWN = repeat(Thinking())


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
    return digest_of_list([question_digest(question), list(question.solutions)] for question in questions)


def write_questions(run: Run, dataset: str, questions: Sequence[Question], draft: Path) -> None:
    """Write the data set's files into the `draft` of a change, and enter them in the manifest."""
    # Apart, as a code set's tests are a hundred times its text and only grading reads them.
    grading = ({"solutions": list(q.solutions), "data": q.data} for q in questions)
    _write(run, _name(dataset, "grading"), grading, draft)
    _write(run, _name(dataset), ({"id": q.id, "text": q.text, "answer": q.answer} for q in questions), draft)
    if write_own_rows(draft / (name := own_rows_name(dataset)), Questions.of(questions)):
        sync(draft / name)
        _enter(run, name, draft)
    else:
        run.manifest.checksums.pop(name, None)


def write_prompts(run: Run, pair: Pair, prompts: Iterable[Prompt], draft: Path) -> None:
    """Write the pair's prompts into the `draft` of a change, and enter them in the manifest."""
    _write(run, _prompts_name(pair), map(vars, prompts), draft)


def _write(run: Run, name: str, rows: Iterable[dict[str, Any]], draft: Path) -> None:
    write_json_lines(draft / name, rows)
    _enter(run, name, draft)


def _enter(run: Run, name: str, draft: Path) -> None:
    """Record a drafted file. It is dropped if the run has it: on NFS, replacing a file fails its readers."""
    run.manifest.checksums[name] = written = checksum(draft / name)
    if (run.path / name).is_file() and checksum(run.path / name) == written:
        (draft / name).unlink()


def _span(run: Run, dataset: str, start: int = 0, stop: int | None = None) -> int:
    """Return the mask of the questions numbered `start` to `stop - 1`. By default that is all of them."""
    return span_mask(start, run.manifest.datasets[dataset].count if stop is None else stop)


def stream_questions(run: Run, dataset: str, questions: int | None = None) -> Iterator[Question]:
    """Yield the questions in a mask, or all, without their solutions and grading data."""
    _check_without_checksums(run, dataset)
    rows = _rows(run, _name(dataset), _span(run, dataset) if questions is None else questions)
    return (Question(**row) for row in rows)


def read_questions(run: Run, dataset: str, start: int = 0, stop: int | None = None) -> list[Question]:
    """Return the questions numbered `start` to `stop - 1`, without their solutions and grading data."""
    return list(stream_questions(run, dataset, _span(run, dataset, start, stop)))


def question_ids(run: Run, dataset: str) -> list[str]:
    """List the id of every question, by its number."""
    _check_without_checksums(run, dataset)
    return [row["id"] for row in _rows(run, _name(dataset), _span(run, dataset))]


def read_whole_questions(run: Run, dataset: str, start: int = 0, stop: int | None = None) -> list[Question]:
    """Return the questions numbered `start` to `stop - 1`, with all that grading needs."""
    return list(stream_whole_questions(run, dataset, _span(run, dataset, start, stop)))


def stream_whole_questions(
    run: Run, dataset: str, questions: int | None = None, thinking: Iterable[Thinking] = _UNKNOWN
) -> Iterator[Question]:
    """Yield the questions in a mask, or all, with all that grading needs. Each gets an item of `thinking`.

    Raises NotReady at the end if a launch has changed them since `run` was opened.
    """
    _check_without_checksums(run, dataset)
    yield from _whole_questions(
        run, dataset, _span(run, dataset) if questions is None else questions, thinking
    )
    record = run.manifest.datasets[dataset]
    if Run.exists(run.path) and Run.open(run.path).manifest.datasets[dataset].digest != record.digest:
        raise NotReady(f"A launch has changed the questions of {dataset} meanwhile. Run the command again.")


def _whole_questions(
    run: Run, dataset: str, questions: int, thinking: Iterable[Thinking]
) -> Iterator[Question]:
    files = (_rows(run, _name(dataset, kind), questions) for kind in ("questions", "grading"))
    for row, grading, own in zip(*files, thinking, strict=False):
        yield Question(row["id"], row["text"], row["answer"], grading["solutions"], grading["data"], own)


def has_prompts(run: Run, pair: Pair) -> bool:
    """Say whether the run knows the pair's prompts. It keeps them with the settings that shaped them."""
    return pair.dataset.label in run.manifest.models[pair.model.label].fixed_settings


def read_prompts(run: Run, pair: Pair, questions: int) -> Mapping[int, Prompt]:
    """Return, by number, the prompts of the questions in a mask. It is empty if the run knows none."""
    prompts = _prompts_of(run, pair, questions)
    return dict(prompts) if questions.bit_count() <= _MOST_PROMPTS_IN_MEMORY else _PromptsOnDisk(prompts)


class _PromptsOnDisk(Mapping[int, Prompt]):
    """These prompts lie in a scratch file. Only those that were used last are in memory."""

    def __init__(self, prompts: Iterable[tuple[int, Prompt]]) -> None:
        self._numbers, scratch = array("i"), ScratchList[Prompt]()
        for number, prompt in prompts:
            self._numbers.append(number)
            scratch.append(prompt)
        self._at = lru_cache(maxsize=4096)(scratch.__getitem__)

    def __getitem__(self, number: int) -> Prompt:
        place = bisect_left(self._numbers, number)
        if number not in self._numbers[place : place + 1]:
            raise KeyError(number)
        return self._at(place)

    def __iter__(self) -> Iterator[int]:
        return iter(self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)


def thinking_of(run: Run, pair: Pair, questions: int) -> dict[int, Thinking]:
    """Return, by number, what the prompt of each question in a mask shows of the model's thinking."""
    tags, prompts = pair.thinking_tags, _prompts_of(run, pair, questions)
    return {number: thinking_after(each.asking, each.last_message, tags) for number, each in prompts}


def _prompts_of(run: Run, pair: Pair, questions: int) -> Iterator[tuple[int, Prompt]]:
    if questions and has_prompts(run, pair):
        rows = _rows(run, _prompts_name(pair), questions)
        yield from ((number, Prompt(**row)) for number, row in zip(members(questions), rows, strict=True))


def stream_prompts(run: Run, pair: Pair) -> Iterator[Prompt]:
    """Yield every prompt that the pair has, in order. A pair that left the config may have only the first."""
    # In format 1, a launch that broke off may have left prompts of questions that the run never took in.
    rows = _rows(run, _prompts_name(pair), _span(run, pair.dataset.label), may_end_early=True)
    return (Prompt(**row) for row in rows)


def longest_prompt(prompts: Iterable[Prompt], questions: int) -> tuple[int, int]:
    """Return the tokens and the number of the longest prompt among the questions in a mask."""
    in_use = compress(enumerate(prompts), flags_of(questions, questions.bit_length()).tolist())
    return max(((len(prompt.token_ids), number) for number, prompt in in_use), default=(0, 0))


def lost_question_files(run: Run) -> list[Path]:
    """List the files of questions and prompts that are gone, or have another size than run.yaml records."""
    names = [_name(d.label, kind) for d in run.config.datasets for kind in ("questions", "grading")]
    names += [_prompts_name(pair) for pair in run.pairs if has_prompts(run, pair)]

    def is_lost(name: str) -> bool:
        path, recorded = run.path / name, run.manifest.checksums.get(name)
        return not path.exists() or bool(recorded and not recorded.startswith(f"{path.stat().st_size}-"))

    return [run.path / name for name in names if is_lost(name)]


def check_question_files(run: Run) -> None:
    """Raise LostQuestions unless every data set has its own questions, and every pair its prompts."""
    for path in lost_question_files(run):
        raise _lost(path, "is not the file that run.yaml records" if path.exists() else "is gone")
    for dataset in run.config.datasets:
        read_questions(run, dataset.label, 0, 0)


def _rows(run: Run, name: str, questions: int, may_end_early: bool = False) -> Iterator[dict[str, Any]]:
    """Yield the lines of the questions in a mask. No other line is parsed."""
    path, (start, stop) = run.path / name, span_of(questions) if questions else (0, 0)
    number, wanted = start - 1, flags_of(questions >> start, stop - start).tolist()
    try:
        with path.open("rb", buffering=2**18) as file:
            _check(run, name, file)
            for number, line in compress(enumerate(islice(file, start, stop), start), wanted):  # noqa: B007
                row = parse_json(line)
                check_format(row.pop("format"), path)
                yield row
        if number + 1 < stop and not may_end_early:
            number += 1
            raise ValueError("it ends early")
    except FileNotFoundError:
        raise _lost(path, "is gone") from None
    except (ValueError, KeyError) as error:
        raise _lost(path, f"is damaged at line {number + 1} ({error})") from error


def _check(run: Run, name: str, file: BinaryIO) -> None:
    """Compare an open file with its checksum, once for as long as it stays the same."""
    status = os.fstat(file.fileno())
    version = name, status.st_ino, status.st_size, status.st_ctime_ns
    if name not in run.manifest.checksums or version in run.checked:
        return
    found = checksum(file)
    # A launch may have added questions since this job opened the run. The others then keep their lines.
    if found != run.manifest.checksums[name] and found != Run.open(run.path).manifest.checksums.get(name):
        raise _lost(run.path / name, "is not the file that run.yaml records")
    run.checked.add(version)


def _check_without_checksums(run: Run, dataset: str) -> None:
    """Check the files of format 1, for which run.yaml has only a digest of the questions' content."""
    if _name(dataset) in run.manifest.checksums or dataset in run.checked:
        return
    record = run.manifest.datasets[dataset]
    if dataset_digest(_whole_questions(run, dataset, _span(run, dataset), _UNKNOWN)) != record.digest:
        if _name(dataset) not in (now := Run.open(run.path)).manifest.checksums:
            raise _lost(run.path / _name(dataset), "is not the file that run.yaml records")
        read_questions(now, dataset, 0, 0)
    run.checked.add(dataset)


def _lost(path: Path, fault: str) -> LostQuestions:
    return LostQuestions(
        f"{path} {fault}. Launch the run's config again, which writes it anew; or import its samples into a "
        "new --run-dir; or restore questions/ from a copy of this run. Another run's will not do, as it may "
        "number the questions differently."
    )
