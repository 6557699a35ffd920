"""Finds a run's accuracy and its share of truncated traces while it is still sampling.

Only finished shards count, as the traces that end first are the short ones. Until `verify` has run, a sample
of each file is graded here. Those grades are not kept, so they decide no verdict.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import groupby
from math import ceil
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from tsbatch.analysis.passk.cells import cells_of
from tsbatch.chain import Stage
from tsbatch.config.pairs import task_name
from tsbatch.errors import InputError, WorkError
from tsbatch.names import digest
from tsbatch.region import Block, Region, mask_of, members
from tsbatch.stages.grading import PairGrader
from tsbatch.state.pair import PairState
from tsbatch.state.run import RunState
from tsbatch.store.files import read_json, write_json
from tsbatch.store.pools import read_pool
from tsbatch.store.samples import Sample, read_samples
from tsbatch.store.samples.names import Kind, SampleFile
from tsbatch.tasks import task_class
from tsbatch.verdicts import Verdict

_TRACES_A_FILE, _WHOLE_TRACES_A_FILE = 2048, 128
"""So many traces of a file are graded, or so many if each must be graded whole, as a program must."""
_SECONDS_WORTH_KEEPING = 1.0
_FEWEST_TO_WARN = 20


class Shares(NamedTuple):
    """These are the shares of correct and of truncated traces among some finished ones, if they are known."""

    traces: float
    """How many traces they stand for, if no cell stopped early."""
    accuracy: float | None = None
    truncated: float | None = None
    graded: int = 0

    @classmethod
    def joined(cls, parts: Sequence["Shares"]) -> "Shares":
        def mean(name: str) -> float | None:
            known = [(part.traces, value) for part in parts if (value := getattr(part, name)) is not None]
            return sum(n * value for n, value in known) / sum(n for n, _ in known) if known else None

        traces, graded = sum(part.traces for part in parts), sum(part.graded for part in parts)
        return cls(traces, mean("accuracy"), mean("truncated"), graded)


def preview(run_state: RunState, seconds: float, runs_programs: bool) -> dict[str, dict[str, Shares]]:
    """Return the shares by model and arm. A pair whose stopping biases them is left out.

    It begins to grade no further file after `seconds`, and keeps what it has found for the next call. Only if
    it `runs_programs` does it use a grader of whole traces, which may be too much for a login node.
    """
    path, started = run_state.run.jobs / "preview.json", time.monotonic()
    earlier, known = (read_json(path) or {}).get("shares", {}), {}
    found: dict[tuple[str, str], list[Shares]] = defaultdict(list)
    with ExitStack() as stack:
        readers = [stack.enter_context(closing(_Reader(p, runs_programs))) for p in run_state.pairs.values()]
        # In the order of their digests, so that the files that there is time for are a fair sample.
        for key, reader, file in sorted(source for each in readers for source in each.sources()):
            if key in earlier:
                known[key] = earlier[key]
            elif file is None or time.monotonic() - started < seconds:
                with suppress(InputError, WorkError, OSError):  # the stages will report it
                    known[key] = reader.of_file(file) if file else reader.of_pool()
            by_arm = known.get(key) or (reader.of_name(file) if file else {})
            for arm, shares in by_arm.items():
                found[reader.pair_state.pair.model.label, arm].append(Shares(*shares))
    if time.monotonic() - started > _SECONDS_WORTH_KEEPING and known != earlier:
        with suppress(WorkError, OSError):  # the run may be another user's
            write_json(path, {"shares": {key: by_arm for key, by_arm in known.items() if by_arm}})
    by_model: dict[str, dict[str, Shares]] = {model: {} for model, _ in run_state.pairs}
    for (model, arm), parts in found.items():
        by_model[model][arm] = Shares.joined(parts)
    return by_model


class _Reader:
    """This reads one pair's shares by arm: from its pool once it has one, and before that file by file."""

    def __init__(self, pair_state: PairState, runs_programs: bool) -> None:
        self.pair_state, self.runs_programs = pair_state, runs_programs
        self._grader: PairGrader | None = None

    def sources(self) -> Iterator[tuple[str, "_Reader", SampleFile | None]]:
        """Yield each finished file, or None for the pool, with a digest of all that its shares depend on."""
        state = self.pair_state
        if state.source.stopping.is_biased:
            return
        if state.is_sampled and state.has_rows(Stage.AGGREGATE):
            yield digest(str(state.pair), state.pool_path.name), self, None
            return
        for file in (file for files in state.files.values() for file in files if file.kind is Kind.WHOLE):
            block, traces = self._fair_part(file)
            if traces:
                inputs = state.grader_digest, state.record.digest, f"{block.questions:x}", block.stop, traces
                yield digest(file.stamp, file.digest, *inputs), self, file

    def _fair_part(self, file: SampleFile) -> tuple[Block, float]:
        """Return the file's traces that are drawn whatever they say, and how many traces they stand for."""
        source = self.pair_state.source
        planned = source.sample_limit(file.arm)
        sizes = source.stopping.fair_sizes(np.array(planned))
        fair = planned if sizes is None else int(sizes)
        blocks = Region((file.block,)).within(Block(0, fair, source.questions)).blocks
        return (blocks[0], blocks[0].traces * planned / fair) if blocks else (file.block, 0)

    def of_pool(self) -> dict[str, Shares]:
        pool = read_pool(self.pair_state.pool_path)
        if (fair := pool.fair_part()) is None:
            return {}
        sizes = np.where(fair.n > 0, pool.n if pool.stopping.is_in_full else pool.full_sizes, 0)
        correct = np.nansum(cells_of(pool).rates * sizes, axis=0)
        truncated = (fair.truncated.sum(axis=2) / np.maximum(fair.n, 1) * sizes).sum(axis=0)
        return {
            arm: Shares(n, float(correct[at] / n), float(truncated[at] / n), int(pool.n[:, at].sum()))
            for at, (arm, n) in enumerate(zip(pool.arms, sizes.sum(axis=0).tolist(), strict=True))
            if n
        }

    def of_name(self, file: SampleFile) -> dict[str, Shares]:
        block, traces = self._fair_part(file)
        is_known = block == file.block and file.truncated is not None
        return {file.arm: Shares(traces, None, (file.truncated or 0) / block.traces if is_known else None)}

    def of_file(self, file: SampleFile) -> dict[str, Shares]:
        task = task_class(task_name(self.pair_state.pair.dataset))
        if task.grades_whole_traces and not self.runs_programs:
            return {}
        most = _WHOLE_TRACES_A_FILE if task.grades_whole_traces else _TRACES_A_FILE
        rows = list(read_samples([file], _spread(self._fair_part(file)[0], most)))
        traces, _, truncated, _ = self.of_name(file)[file.arm]
        if truncated is None:
            truncated = sum(row.is_truncated for row in rows) / len(rows)
        verdicts = list(self._verdicts(rows)) if task.has_rules else []
        if not verdicts or Verdict.GRADER_ERROR in verdicts:
            return {file.arm: Shares(traces, None, truncated)}
        return {file.arm: Shares(traces, verdicts.count(Verdict.CORRECT) / len(rows), truncated, len(rows))}

    def _verdicts(self, rows: Iterable[Sample]) -> Iterator[Verdict]:
        self._grader = self._grader or PairGrader(self.pair_state, workers=1, saves=False)
        for question, cell in groupby(rows, attrgetter("question")):
            yield from (grade.verdict for grade in self._grader.grade(question, list(cell)))

    def close(self) -> None:
        if self._grader:
            self._grader.close()


def _spread(block: Block, most: int) -> Block:
    """Choose at most so many traces of a block: the first samples of as many questions as can be."""
    questions = members(block.questions)
    questions = questions[:: ceil(len(questions) / most)]
    return Block(block.start, min(block.stop, block.start + most // len(questions)), mask_of(questions))


def notes_on(run_state: RunState) -> Iterator[str]:
    """Say which pairs `preview` leaves out or grades in part, and why."""
    for state in run_state.pairs.values():
        if state.source.stopping.is_biased:
            yield f"{state.pair} is not shown, as {state.source.stopping.cause}."
        elif state.pair.dataset.grader and not state.has_rows(Stage.AGGREGATE):
            yield f"{state.pair} has only the verdicts of the rules until its model has graded it."


def cut_off_warnings(run_state: RunState, warned: set[str]) -> Iterator[str]:
    """Write a warning for each pair that is still sampling, and has had most of its traces truncated.

    Parts count here, as a shard takes hours. They hold the short traces first, so they err on the low side.
    Pairs in `warned` are left out, and each new one is added to it.
    """
    for state in (state for state in run_state.pairs.values() if state.source.missing):
        files = [
            f for arm in state.files.values() for f in arm if f.truncated is not None and not f.is_outgrown
        ]
        traces, cut = sum(f.totals.traces for f in files), sum(f.truncated or 0 for f in files)
        if traces >= _FEWEST_TO_WARN and 2 * cut > traces and str(state.pair) not in warned:
            warned.add(str(state.pair))
            yield (
                f"max_tokens has cut off {cut:,} of the {traces:,} traces of {state.pair} so far "
                f"({100 * cut // traces} %), often before their answer. Stop the run, and launch it with a "
                "higher max_tokens: those traces will be continued."
            )
