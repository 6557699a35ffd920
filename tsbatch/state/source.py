"""What one pair has on disk, wherever its traces come from. `launched.py` and `imported.py` say the rest."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import ClassVar, NamedTuple

from tsbatch.config.pairs import Pair, task_name
from tsbatch.errors import InputError
from tsbatch.names import digest
from tsbatch.region import Region
from tsbatch.state.graded import GradedTraces, VerdictFile, verdict_files
from tsbatch.state.waves import Waves
from tsbatch.stopping import Stopping, common_stopping
from tsbatch.store.manifest import Drawing
from tsbatch.store.run import Run
from tsbatch.store.samples.names import Kind, SampleFile, Totals, arm_folder, held_by, list_files, spent_parts
from tsbatch.store.samples.origin import Origin
from tsbatch.tasks import task_class
from tsbatch.thinking import THINKING_VERSION

Listing = tuple[list[SampleFile], list[SampleFile]]
"""One arm's sound files, and apart those of the wrong size."""


class TaskFacts(NamedTuple):
    """These two facts about a task decide the names of its verdict files."""

    version: str
    traces_per_slice: int


class Source(ABC):
    """A source is a snapshot of one pair's traces. Each folder is listed once, when it is first needed.

    A mapping of regions by arm leaves out the arms that have no such trace, unless it says otherwise.
    """

    is_drawn_here: ClassVar[bool]
    """The run has the prompts, the settings and the text of every trace, and its cells have no gaps."""
    way_to_extract: ClassVar[str]
    """How to have the answers found in another way, as the end of a sentence."""

    def __init__(self, run: Run, pair: Pair, listed: dict[str, Listing] | None = None) -> None:
        """`listed` is an earlier snapshot's listing of the sample files, by arm."""
        self.run, self.pair, self._earlier_listing = run, pair, listed
        self.record = run.manifest.datasets[pair.dataset.label]
        self.model_record = run.manifest.models[pair.model.label]
        self.questions = self.record.questions
        self.raises = len(self.model_record.earlier_limits.get(pair.dataset.label, ()))
        """How often the pair's `max_tokens` has been raised."""
        self.origin = Origin(run, pair)

    @property
    @abstractmethod
    def arms(self) -> list[str]:
        """List the arms in the order of a pool."""

    @property
    @abstractmethod
    def drawings(self) -> dict[str, Drawing]:
        """Say, for every arm, how the traces on disk were drawn."""

    @abstractmethod
    def recorded_drawing(self, arm: str) -> Drawing:
        """Return an arm's drawing with its settings, for an export or a further import."""

    @property
    @abstractmethod
    def wanted(self) -> dict[str, Region]:
        """Return the traces to draw, for every arm that is drawn here. With early exit, those known yet."""

    @property
    @abstractmethod
    def absent(self) -> dict[str, Region]:
        """Return the traces that only a verdict file still holds."""

    @property
    @abstractmethod
    def absent_traces(self) -> int:
        """Count the absent traces that the results use."""

    @property
    @abstractmethod
    def without_files(self) -> dict[str, Region]:
        """Return the traces that the results use, and that no sample file holds for good."""

    @property
    @abstractmethod
    def most_traces(self) -> int:
        """Count the traces of the finished pair, if none stops early."""

    @abstractmethod
    def sample_limit(self, arm: str) -> int:
        """Return an arm's first sample index that does not count, as a config may have shrunk."""

    @abstractmethod
    def saved_and_wanted(self, arm: str) -> tuple[int, int]:
        """Count an arm's saved and its wanted traces. Those in parts count as saved."""

    @property
    @abstractmethod
    def stores_tokens(self) -> bool:
        """Say whether the sample files keep the token ids of every trace."""

    @property
    @abstractmethod
    def thinking_budgets(self) -> dict[str, int | None]:
        """Return each arm's thinking budget, or None for no budget. An arm is left out if that is unknown."""

    @property
    @abstractmethod
    def gap(self) -> str:
        """Say what the pair lacks, in a sentence without its full stop."""

    @property
    @abstractmethod
    def remedy(self) -> str:
        """Say in a sentence how the pair gets more traces."""

    @abstractmethod
    def way_to_raise(self, limit: int, wanted: int) -> str:
        """Say in a sentence how to go from one `max_tokens` to a higher one. Both are 0 if unknown."""

    @property
    def waves(self) -> Waves | None:
        """Return the rule of early exit by which traces are drawn now, and what each cell needs."""
        return None

    @property
    def max_tokens(self) -> int | None:
        """Return the limit on a trace's tokens, if the config gives it."""
        return None

    @property
    def lost_files(self) -> list[SampleFile]:
        """List the sample files that are damaged or gone, and that nothing here can draw again."""
        return []

    def after_replay(self) -> "Source":
        """Return a snapshot of the same sample files that knows of any later replay of early exit."""
        return self

    def last_copies(self, files: Iterable[VerdictFile]) -> list[VerdictFile]:
        """List those of some stale verdict files that hold traces which are nowhere else."""
        return []

    @cached_property
    def stopping(self) -> Stopping:
        """Return the rule by which the pair's counts must be read."""
        return common_stopping(drawing.stopping for drawing in self.drawings.values())

    def arm_folder(self, arm: str) -> Path:
        return arm_folder(self.run.folder("samples", self.pair), arm)

    def list_files(self, arm: str) -> Listing:
        """List an arm's folder afresh."""
        return list_files(self.arm_folder(arm), self.raises, self.origin.check)

    @cached_property
    def _listed(self) -> dict[str, Listing]:
        return self._earlier_listing or {arm: self.list_files(arm) for arm in self.arms}

    @cached_property
    def files(self) -> dict[str, list[SampleFile]]:
        """List every arm's sample files, in the order in which they win."""
        spent = {file.name for file in self.spent_parts}
        return {arm: [f for f in sound if f.name not in spent] for arm, (sound, _) in self._listed.items()}

    @cached_property
    def spent_parts(self) -> list[SampleFile]:
        spent = [part for sound, _ in self._listed.values() for part in spent_parts(sound)]
        if self.waves:
            for arm, (sound, _) in self._listed.items():
                spent += [part for part in self.waves.spent_parts(arm, sound) if part not in spent]
        return spent

    @property
    def cut_files(self) -> list[SampleFile]:
        """List the files of the wrong size. They count as gone."""
        return [file for _, cut in self._listed.values() for file in cut]

    @cached_property
    def totals(self) -> Totals:
        return sum((file.totals for files in self.files.values() for file in files), Totals())

    def loose_traces(self, arm: str) -> int:
        """Count an arm's traces in files that are not whole."""
        return sum(file.totals.traces for file in self.files[arm] if file.kind is not Kind.WHOLE)

    @cached_property
    def missing(self) -> dict[str, Region]:
        """Return the wanted traces that no whole file holds."""
        return {
            arm: left for arm, wanted in self.wanted.items() if (left := wanted - held_by(self.files[arm]))
        }

    @property
    def open_cells(self) -> dict[str, Region]:
        """Return the most that sampling may yet draw. Without early exit, that is `missing`."""
        return self.missing

    @cached_property
    def lacking(self) -> dict[str, Region]:
        """Return the traces that the results have to do without."""
        return {
            arm: left
            for arm, region in self.without_files.items()
            if (left := region - self.absent[arm] if arm in self.absent else region)
        }

    @cached_property
    def graded(self) -> GradedTraces:
        """Find the traces in the pair's verdict files, as far as they would give the same answers now."""
        files = [
            file
            for file in verdict_files(self.run.folder("verdicts", self.pair), not self.is_drawn_here)
            if (
                file.contents.sources.answers == self.answers_digest
                if file.contents.sources
                else not self.raises
            )
        ]
        return GradedTraces(files, self.arms, self.record.count)

    @cached_property
    def task_facts(self) -> TaskFacts:
        """Ask the task, or the manifest if the task's module is not installed here."""
        try:
            task = task_class(task_name(self.pair.dataset))
        except InputError:
            return TaskFacts(self.record.grader_version, self.record.traces_per_slice)
        return TaskFacts(task.version, task.traces_per_slice)

    @cached_property
    def answers_digest(self) -> str:
        """Return a digest of the run, and of the settings that decide which answer each trace gives."""
        extraction = task_name(self.pair.dataset), self.pair.settings.extract, self.pair.model.thinking_tags
        return digest(self.run.manifest.id, str(self.pair), self.raises, *extraction)

    @cached_property
    def grader_digest(self) -> str:
        """Return a digest of all that turns a trace into a verdict. Early exit goes by those verdicts."""
        return digest(self.grades_digest, THINKING_VERSION)

    @cached_property
    def grades_digest(self) -> str:
        """Return a digest of the grader and its settings. While it stays, an answer keeps its grade."""
        dataset = self.pair.dataset
        settings = task_name(dataset), self.pair.settings.extract, dataset.grading
        own_tags = self.pair.model.thinking_tags or ()
        return digest(*settings, self.task_facts.version, self.run.manifest.regrade, *own_tags)
