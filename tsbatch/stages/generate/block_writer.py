"""Take one block of traces to a whole file, by saving parts and joining them."""

import heapq
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from typing import Any

import numpy as np

from tsbatch.engines import Completion, Prefix, Prompt, Request
from tsbatch.names import trace_seed
from tsbatch.region import Block, Region, mask_of
from tsbatch.state.pair import PairState
from tsbatch.store.files import DamagedFile
from tsbatch.store.questions import longest_prompt, read_prompts, stream_prompts
from tsbatch.store.samples import (
    Header,
    Identity,
    Resumed,
    Sample,
    by_identity,
    read_provenance,
    read_samples,
    read_saved_work,
    write_samples,
)
from tsbatch.store.samples.names import Kind, SampleFile, held_by, nameable, spent_parts


def _are_in(block: Block, identities: list[Identity]) -> list[bool]:
    return block.holding(*np.array(identities, int).reshape(-1, 2).T).tolist()


@dataclass(frozen=True, eq=False)
class PairInputs:
    """This holds what the blocks of one pair share, and reads it only once."""

    pair_state: PairState
    questions: int
    """The mask of the questions that are to be sampled. No others are read."""

    @cached_property
    def question_ids(self) -> dict[int, str]:
        return self.pair_state.origin.ids(self.questions)

    @cached_property
    def prompts(self) -> Mapping[int, Prompt]:
        return read_prompts(self.pair_state.run, self.pair_state.pair, self.questions)

    @cached_property
    def longest(self) -> int:
        """Return the most tokens that any prompt of the pair and its trace can have together."""
        run, pair = self.pair_state.run, self.pair_state.pair
        if pair.settings.max_tokens == "auto":
            return self._context
        prompt = run.manifest.models[pair.model.label].longest_prompts.get(pair.dataset.label)
        if prompt is None:  # format 1 does not record it
            prompt = longest_prompt(stream_prompts(run, pair), self.pair_state.questions)[0]
        return prompt + pair.settings.max_tokens

    @property
    def _context(self) -> int:
        context = self.pair_state.run.manifest.context_length(self.pair_state.pair.model)
        assert context, "the launch refuses `auto` without one"
        return context

    def max_tokens(self, prompt: Prompt) -> int:
        if (limit := self.pair_state.pair.settings.max_tokens) != "auto":
            return limit
        return self._context - len(prompt.token_ids)


class BlockWriter:
    """A block writer makes the requests for one block of one arm, and saves the traces that come back."""

    def __init__(self, inputs: PairInputs, arm: str, block: Block) -> None:
        self.inputs, self.block = inputs, block
        self.pair = inputs.pair_state.pair
        self.arm = self.pair.arm(arm)
        self.parts = [
            file
            for file in inputs.pair_state.files[arm]
            if file.kind is Kind.PART and file.block.overlaps(block)
        ]
        self.rows: list[Sample] = []
        """Finished since the last part."""
        self.left = block.traces
        self.milliseconds = 0.0
        self._folder = inputs.pair_state.arm_folder(arm)
        self._saved: set[Identity] = set()
        self._prefixes: dict[Identity, Prefix] = {}
        self._rules, self._prefill = self.pair.drawing_rules(arm), self.pair.settings_of(arm).prefill
        self._keeps_tokens = bool(self.pair.settings.store_tokens)

    @property
    def is_complete(self) -> bool:
        """Say whether the writer has all its traces, and so can write whole files."""
        return not self.left

    def _lacks(self, question: int, sample: int) -> bool:
        return (question, sample) not in self._saved

    def resume(self) -> int:
        """Take up what earlier attempts saved, and return how many traces that is."""
        for part in list(self.parts):
            try:
                finished, prefixes = read_saved_work(part)
            except DamagedFile:
                self.parts.remove(part)
                continue
            self._saved.update(compress(finished, _are_in(self.block, finished)))
            self._prefixes |= prefixes
            self._prefixes = {key: value for key, value in self._prefixes.items() if key not in self._saved}
        self.left -= len(self._saved)
        return len(self._saved)

    def requests(
        self, question: int, samples: range, keys: Iterator[int]
    ) -> Iterator[tuple[Identity, Request]]:
        """Yield a request for each of a question's `samples` that is not saved."""
        pair, inputs = self.pair, self.inputs
        identity = pair.settings.seed, pair.model.label, pair.dataset.label, inputs.question_ids[question]
        record = inputs.pair_state.run.manifest.models[pair.model.label]
        prompt = record.prefilled(inputs.prompts[question], self._prefill)
        for sample in samples:
            if self._lacks(question, sample):
                saved = self._prefixes.get((question, sample), Prefix())
                yield (
                    (question, sample),
                    Request(
                        key=next(keys),
                        prompt=prompt,
                        arm=self.arm,
                        seed=trace_seed(*identity, self.arm.label, sample),
                        max_tokens=inputs.max_tokens(prompt),
                        prefix=Prefix(
                            tuple(map(int, saved.token_ids)),
                            tuple(map(float, saved.token_entropy)),
                            saved.signals,
                        ),
                        **self._rules,
                    ),
                )

    def add(self, identity: Identity, trace: Completion) -> Sample:
        resumed = Resumed.RESTARTED if trace.restarted else Resumed.NO
        if (prefix := self._prefixes.pop(identity, None)) is not None:
            resumed = Resumed.CONTINUED if len(prefix.token_ids) else Resumed.RESTARTED
        row = Sample(
            *identity,
            trace.text,
            trace.finish_reason,
            trace.tokens,
            trace.entropy,
            resumed,
            signals=trace.signals,
            prefill=self._prefill or self.inputs.prompts[identity[0]].prefill,
        )
        if self._keeps_tokens or row.is_truncated:
            row.token_ids, row.token_entropy = array("i", trace.token_ids), array("f", trace.token_entropy)
        self.rows.append(row)
        self.left -= 1
        return row

    def take_unsaved(
        self, provenance: Mapping[str, Any], unfinished: Mapping[Identity, Prefix]
    ) -> Callable[[], None]:
        """Return a function that writes the rows so far: in a part, or if they are the last, in whole files.

        It may run in another thread while traces are added, but must end before the next one starts.
        """
        rows, milliseconds = self.rows, self.milliseconds
        self.rows, self.milliseconds = [], 0
        if self.is_complete:
            return partial(self._join, rows, milliseconds, provenance)
        return partial(self._save_part, rows, milliseconds, provenance, unfinished)

    def _save_part(
        self,
        rows: list[Sample],
        milliseconds: float,
        provenance: Mapping[str, Any],
        unfinished: Mapping[Identity, Prefix],
    ) -> None:
        header = replace(self._header(Kind.PART, self.block, milliseconds, provenance), unfinished=unfinished)
        self.parts.append(write_samples(self._folder, header, sorted(rows, key=by_identity)))

    def _join(self, rows: list[Sample], milliseconds: float, provenance: Mapping[str, Any]) -> None:
        """Write the whole files, and delete the parts that they make needless.

        `provenance` is empty if no engine was loaded, as the parts held every trace.
        """
        blocks, rows = self._whole_blocks(), sorted(rows, key=by_identity)
        earlier = sum(part.totals.milliseconds * self._share_of(part) for part in self.parts)
        pace = (earlier + milliseconds) / max(1, sum(block.traces for block in blocks))
        try:
            for block in blocks:
                facts = provenance or read_provenance(self.parts[-1])
                header = self._header(Kind.WHOLE, block, pace * block.traces, facts)
                saved = read_samples(self.parts, block, with_tokens=True)
                fresh = compress(rows, _are_in(block, list(map(by_identity, rows))))
                write_samples(self._folder, header, heapq.merge(saved, fresh, key=by_identity))
        except DamagedFile:
            if rows:
                self._save_part(rows, milliseconds, provenance, {})
            raise
        for part in self._needless_parts() if self.parts else ():
            part.path.unlink(missing_ok=True)

    def _whole_blocks(self) -> list[Block]:
        return [self.block]

    def _needless_parts(self) -> list[SampleFile]:
        return spent_parts(self.inputs.pair_state.list_files(self.arm.label)[0])

    def _share_of(self, part: SampleFile) -> float:
        return Region((part.block,)).within(self.block).traces / part.block.traces

    def _header(self, kind: Kind, block: Block, milliseconds: float, provenance: Mapping[str, Any]) -> Header:
        pair_state = self.inputs.pair_state
        return Header(
            kind,
            block,
            self.inputs.question_ids,
            {**provenance, **pair_state.origin.provenance(self.arm.label, block.questions)},
            round(milliseconds),
            self._keeps_tokens,
            raises=pair_state.raises,
        )


class CellWriter(BlockWriter):
    """This writes cells whose ends are not known at first. Its block holds the most that they can need.

    All goes into parts until every cell has its stop. So a whole file shows that a cell was taken to its
    stop, and the cells of a task that is killed still lack their first wave.
    """

    def __init__(self, inputs: PairInputs, arm: str, block: Block) -> None:
        super().__init__(inputs, arm, block)
        self._held = held_by(inputs.pair_state.files[arm]).within(block)
        self._stops: dict[int, int] = {}

    @property
    def is_complete(self) -> bool:
        return len(self._stops) == self.block.questions.bit_count()

    def _lacks(self, question: int, sample: int) -> bool:
        return super()._lacks(question, sample) and not any(
            block.holds(question, sample) for block in self._held
        )

    def add(self, identity: Identity, trace: Completion) -> Sample:
        self._saved.add(identity)
        return super().add(identity, trace)

    def has(self, question: int, samples: int) -> bool:
        """Say whether a cell has all of its first `samples`."""
        return not any(self._lacks(question, sample) for sample in reversed(range(samples)))

    def begun(self, question: int) -> int:
        """Return the sample index after the last one of a cell that is finished, or saved in part."""
        known = (
            s
            for s in range(self.block.stop)
            if (question, s) in self._saved or (question, s) in self._prefixes
        )
        return max(known, default=-1) + 1

    def stop(self, question: int, samples: int) -> int:
        """End a cell after so many samples, and return how many traces that leaves undrawn."""
        self._stops[question] = samples
        return sum(self._lacks(question, sample) for sample in range(samples, self.block.stop))

    def _whole_blocks(self) -> list[Block]:
        """Put the cells with the same stop together, so that each cell is written in one step."""
        by_stop = defaultdict(list)
        for question, stop in self._stops.items():
            by_stop[stop].append(question)
        regions = (Region((Block(0, stop, mask_of(some)),)) - self._held for stop, some in by_stop.items())
        return [piece for region in regions for block in reversed(region.blocks) for piece in nameable(block)]

    def _needless_parts(self) -> list[SampleFile]:
        return PairState(self.inputs.pair_state.run, self.pair).spent_parts
