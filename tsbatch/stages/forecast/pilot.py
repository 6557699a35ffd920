"""A model's pilot, measured, and the work that is left after it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from tsbatch.errors import WorkError
from tsbatch.plan import Shard, pilot_shards
from tsbatch.region import Block, Region
from tsbatch.stages.forecast.estimate import Mean
from tsbatch.stages.survey import Survey
from tsbatch.store.progress import Progress
from tsbatch.store.run import Run
from tsbatch.store.sample_files import Kind, SampleFile
from tsbatch.store.samples import Sample, read_samples

_CHARACTERS_A_TOKEN = 4


@dataclass(frozen=True, eq=False)
class Cell:
    """The pilot of one data set at one arm."""

    progress: Progress
    arm: str
    by_question: list[list[Sample]]

    @property
    def files(self) -> list[SampleFile]:
        return [file for file in self.progress.files[self.arm] if file.kind is Kind.WHOLE]

    @property
    def rows(self) -> list[Sample]:
        return [row for rows in self.by_question for row in rows]

    @property
    def drawn_tokens(self) -> int:
        return sum(file.totals.tokens for file in self.files) or sum(map(length, self.rows))

    def mean(self, measure: Callable[[Sample], float]) -> Mean:
        measures = [[float(measure(row)) for row in rows] for rows in self.by_question]
        return Mean.of(measures, self.progress.questions.bit_count())


def length(row: Sample) -> int:
    """In tokens, which a server may not have told us."""
    return max(1, len(row.text) // _CHARACTERS_A_TOKEN if row.tokens is None else row.tokens)


def read_pilot(survey: Survey, model: str) -> Iterator[Cell]:
    datasets = survey.of_model(model)
    arms = next(iter(datasets.values())).arms
    wanted = {arm: {name: progress.wanted[arm] for name, progress in datasets.items()} for arm in arms}
    for shard in pilot_shards(model, wanted):
        if survey.lacking(shard).regions:
            raise WorkError(f"The pilot of {model} is not complete. Run `tsbatch launch --pilot` again.")
        for name, region in shard.regions.items():
            window = Block(0, region.blocks[-1].stop, region.blocks[0].questions)
            rows = read_samples(datasets[name].files[shard.arm], window)
            by_question = [list(group) for _, group in groupby(rows, attrgetter("question"))]
            yield Cell(datasets[name], shard.arm, by_question)


def shards_left(run: Run) -> list[Shard]:
    """What a launch would still draw if no question exited early."""
    survey = Survey(run)
    for progress in survey.progress.values():
        if progress.waves:
            everything = {arm: Block(0, n, progress.questions) for arm, n in progress.waves.counts.items()}
            progress.wanted = progress.wanted | {arm: Region((block,)) for arm, block in everything.items()}
    return [shard for unit in survey.unfinished("generate") for shard in unit.shards]
