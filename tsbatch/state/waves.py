"""Keeps how many traces each cell is known to need under early exit."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tsbatch.names import digest
from tsbatch.pool import Pool
from tsbatch.region import Block, Region, members
from tsbatch.state.wave_rules import WaveRule
from tsbatch.store.files import read_json, write_json
from tsbatch.store.samples.names import SampleFile, held_by


@dataclass(frozen=True)
class Waves:
    """This holds a pair's rule, and what came of its last replay on the verdict files.

    Until the first replay, a cell is known to need only its first wave. That is enough to find missing work,
    as the task that draws a cell takes it to its stop before it writes a whole file.
    """

    rule: WaveRule
    path: Path
    basis: str
    """A digest of the grader and the rule. A replay with another basis does not count."""
    needed: Mapping[str, Mapping[int, int]]
    """By arm and question, the traces that a cell asks for, where that is more than its first wave.

    It may be more than `samples`, so a launch that raises `samples` knows at once which cells go on.
    """

    @classmethod
    def load(cls, folder: Path, rule: WaveRule, grading: str) -> "Waves":
        path, basis = folder / "waves.json", digest(grading, rule.settings)
        saved = read_json(path)
        by_arm = saved["needed"] if saved and saved["basis"] == basis else {}
        needed = {arm: {int(question): n for question, n in cells.items()} for arm, cells in by_arm.items()}
        return cls(rule, path, basis, needed)

    def needed_by(self, arm: str, question: int) -> int:
        return min(self.needed.get(arm, {}).get(question, self.rule.first_wave), self.rule.counts.get(arm, 0))

    def wanted(self, arm: str, questions: Sequence[int]) -> Region:
        masks: dict[int, int] = defaultdict(int)
        for question in questions:
            masks[self.needed_by(arm, question)] |= 1 << question
        return Region.of(Block(0, stop, mask) for stop, mask in masks.items())

    def spent_parts(self, arm: str, files: Sequence[SampleFile]) -> Iterator[SampleFile]:
        """Yield the parts whose cells have all been written up to their stops since.

        Such a part reaches past the stops, but it holds nothing there except traces that were drawn ahead.
        """
        for part in files:
            if part.name.endswith(".part.h5") and part.block[:2] == (0, self.rule.counts.get(arm)):
                cells = part.block.questions
                written_since = held_by(file for file in files if file.stamp > part.stamp).questions
                if not (cells & ~written_since or self.wanted(arm, members(cells)) - held_by(files)):
                    yield part

    def replay(self, pool: Pool, questions: Sequence[int]) -> None:
        """Replay the rule on all graded traces of these questions, and save what each cell needs."""
        needed = {
            arm: {
                question: n for question, n in zip(questions, cells, strict=True) if n > self.rule.first_wave
            }
            for arm, cells in zip(pool.arms, self.rule.asked_for(pool).T.tolist(), strict=True)
        }
        if needed != self.needed:
            write_json(self.path, {"basis": self.basis, "needed": needed})
