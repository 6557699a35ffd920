"""Builds the run that imported traces will form: its models, data sets, config and questions."""

import secrets
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tsbatch.arms import in_order, label_of
from tsbatch.catalog.datasets import CATALOG
from tsbatch.config.checkpoints import step_and_series
from tsbatch.config.load import check_analysis, check_sampled, resolve_files
from tsbatch.config.pairs import Pair, task_name
from tsbatch.config.schema import Config, DatasetConfig
from tsbatch.config.values import MAX_ARMS
from tsbatch.config.yaml_document import Document, spelled
from tsbatch.errors import InputError, did_you_mean
from tsbatch.exchange.drawings import Lot, check_poolable
from tsbatch.exchange.importing.asked import Asked
from tsbatch.exchange.importing.joining import Claim, join, own_questions
from tsbatch.exchange.importing.rows import Group, RowSettings
from tsbatch.exchange.importing.spool import Spooled
from tsbatch.formats.row import shown
from tsbatch.stages.prepare.questions import load_questions, numbered, under_held_ids
from tsbatch.state.pair import PairState
from tsbatch.store.imports import Cell
from tsbatch.store.manifest import Drawing, Manifest, ModelRecord
from tsbatch.store.questions import read_whole_questions
from tsbatch.store.run import Run
from tsbatch.tasks import Question

DEFAULT_MODEL = "imported"
DEFAULT_DATASET = "questions"
MAX_PAIRS = 1000
_RUN_KEYS = ("voting", "analysis", "mixes", "judge", "base_temperature", "seed")
_DATASET_KEYS = ("grading", "columns", "extract", "encoding", "exclude")


@dataclass(frozen=True)
class Naming:
    """These options say which models and data sets the imported traces belong to.

    `questions` and `tasks` are by data set, and None stands for every one.
    """

    questions: Sequence[tuple[str | None, str]] = ()
    """A file, or the name of a built-in data set."""
    tasks: dict[str | None, str] = field(default_factory=dict)
    extract: str | None = None
    dataset: str | None = None
    model: str | None = None
    assignments: Sequence[str] = ()
    encoding: str | None = None
    """Of the question files."""


def is_built_in(source: str) -> bool:
    return source.lower() in CATALOG and not Path(source).is_file()


def check_naming(naming: Naming) -> None:
    """Refuse what can be refused before a large file is read."""
    for _, source in naming.questions:
        if not is_built_in(source) and not Path(source).exists():
            raise InputError(
                f"--questions: {source} is neither a file nor a built-in data set. "
                f"{did_you_mean(source, CATALOG)}"
            )
    for assignment in naming.assignments:
        steps = [spelled(step) for step in assignment.partition("=")[0].split(".")]
        of_an_entry = {"datasets": _DATASET_KEYS, "models": ("step", "series")}.get(steps[0], ())
        if not (steps[0] in _RUN_KEYS + _DATASET_KEYS or {*steps} & {*of_an_entry}):
            raise InputError(
                f"--set {assignment}: an import has no use for this setting. "
                f"{did_you_mean(steps[0], _RUN_KEYS + _DATASET_KEYS)}"
            )


class RunBuilder:
    """A run builder names the cell of each group of rows, and makes a run that has those cells."""

    def __init__(self, path: Path, before: Run | None, naming: Naming, asked: Sequence[Asked]) -> None:
        self.path, self.before, self.naming, self.asked = path, before, naming, asked
        self.held = {dataset.label: dataset for dataset in before.config.datasets} if before else {}
        self.sources = {name or self._stem(source): source for name, source in naming.questions}
        self.cells: dict[int, Cell] = {}
        """By the number of a group; one that is not selected has none."""
        self.questions: dict[str, list[Question]] = {}
        self.notices: list[str] = []
        self.from_rows: set[str] = set()
        """The data sets whose questions come from the rows of samples."""
        self.lots: dict[Pair, dict[str, list[Lot]]] = {}
        """By pair and arm."""
        self._files: Sequence[Spooled] = ()
        self._claims: dict[str, dict[tuple, tuple[Claim, list[int]]]] = {}
        """By data set: each thing that rows say of their question, with the numbers of their groups."""

    def _stem(self, source: str) -> str:
        if is_built_in(source):
            return source.lower()
        path = str(Path(source).resolve())
        same = [name for name, dataset in self.held.items() if dataset.path == path]
        return same[0] if len(same) == 1 else DatasetConfig(path=Path(source).name).label

    def name_groups(self, files: Sequence[Spooled]) -> None:
        only_dataset, self._files = self._only_dataset(files), files
        for file in files:
            models = _chosen(file, "model", self.naming.model)
            datasets = _chosen(file, "dataset", only_dataset if file.is_export else None)
            for group, facts in file.groups.items():
                if group.model in models and group.dataset in datasets:
                    place = f"{file.source.name}, {file.source.unit} {facts.position}"
                    model = _checked_name(self.naming.model or group.model or DEFAULT_MODEL, place)
                    dataset = _checked_name(only_dataset or self._dataset_of(group, place), place)
                    self.cells[facts.number] = model, dataset, group.arm, group.question_id
                    asked = None if group.asked is None else self.asked[group.asked]
                    claim = Claim(group.question_id, asked, group.is_request, place)
                    claims = self._claims.setdefault(dataset, {})
                    claims.setdefault(group[3:6], (claim, []))[1].append(facts.number)
        if not self.cells:
            raise InputError("No row has both this --model and this --dataset. Leave one out.")

    def _only_dataset(self, files: Sequence[Spooled]) -> str | None:
        """Return the data set that all rows belong to, or None if each row names its own."""
        given = self.naming.questions
        if len(given) != 1 or given[0][0] is not None:
            return self.naming.dataset
        source = given[0][1]
        named = {group.dataset for file in files for group in file.groups}
        if len(named) > 1 and any(file.is_export for file in files) and not self.naming.dataset:
            names = sorted(filter(None, named))
            raise InputError(
                f"{files[0].path}: the rows belong to several data sets ({', '.join(names[:10])}). "
                f"Give each its questions, as in --questions {names[0]}=FILE, "
                f"or take one with --dataset {names[0]}."
            )
        own = named.pop() if len(named) == 1 and not is_built_in(source) else None
        name = self.naming.dataset or own or self._stem(source)
        self.sources = {name: source}
        return name

    def _dataset_of(self, group: Group, place: str) -> str:
        known = list(self.sources or self.held)
        asked = None if group.asked is None else self.asked[group.asked]
        if group.dataset is None and asked:
            has_questions = self.sources or (len(known) == 1 and self.held[known[0]].path)
            if asked.dataset and (asked.dataset in known or (asked.task and not has_questions)):
                return asked.dataset
            if not known and asked.task:
                return DEFAULT_DATASET
        if group.dataset is None and not known:
            raise InputError(
                f"{place}: the row does not hold both a question and its gold answer. Give --questions FILE, "
                "or name their columns with --column question=NAME and --column gold=NAME."
            )
        if group.dataset is None and len(known) != 1:
            raise InputError(
                f"{place}: the row names no data set. Give one --questions FILE, or choose with --dataset."
            )
        return group.dataset or known[0]

    def build(self) -> Run:
        """Return the run as it will be. Nothing is written."""
        config = self._config()
        if self.before:
            manifest = self.before.manifest.model_copy(deep=True, update={"config": config})
            if config.voting != self.before.config.voting:
                manifest.voting = None
        else:
            manifest = Manifest(id=secrets.token_hex(4), config=config, imported=True)
        for model in config.models:
            manifest.models.setdefault(model.label, ModelRecord(shard_traces=1))
        run = Run(self.path.absolute(), manifest)
        for pair in run.pairs:
            pair.task().close()
        for dataset in config.datasets:
            if dataset.label in self._claims:
                self.questions[dataset.label], manifest.datasets[dataset.label] = numbered(
                    dataset, *self._asked_and_held(dataset)
                )
        self._gather_lots(run)
        self._check_arms(run)
        return run

    def _gather_lots(self, run: Run) -> None:
        """List the lots of each arm, the run's own first. Raises InputError if they cannot be pooled."""
        brought: dict[tuple[str, str], Counter[tuple[int, str, Drawing]]] = defaultdict(Counter)
        for number, file in enumerate(self._files):
            for group, facts in file.groups.items():
                if cell := self.cells.get(facts.number):
                    brought[cell[:2]][number, group.arm, group.drawing] += facts.traces
        for pair in run.pairs:
            source, arms = PairState(run, pair).source, self.lots.setdefault(pair, {})
            for arm, files in source.files.items():
                lost = [
                    file for file in source.lost_files if file.arm == arm
                ]  # their verdicts may still count
                traces = sum(file.totals.traces for file in files + lost)
                arms[arm] = [Lot(str(self.path), source.recorded_drawing(arm), traces)]
            for (number, arm, drawing), traces in brought[pair.model.label, pair.dataset.label].items():
                arms.setdefault(arm, []).append(Lot(str(self._files[number].path), drawing, traces))
            check_poolable(pair, arms)

    def _config(self) -> Config:
        data = self.before.config.as_written() if self.before else {"models": [], "datasets": []}
        pairs = dict.fromkeys(cell[:2] for cell in self.cells.values())
        if len(pairs) > MAX_PAIRS:
            raise InputError(
                f"There are over {MAX_PAIRS:,} pairs of model and data set. Check those columns."
            )
        models = {model["name"]: model for model in data["models"]}
        for name, dataset in pairs:
            new_model = {"id": name, "name": name, "datasets": [], **step_and_series(name)}
            datasets = models.setdefault(name, new_model)["datasets"]
            if dataset not in datasets:
                datasets.append(dataset)
        sections = {name: dataset.as_written() for name, dataset in self.held.items()}
        names = list(dict.fromkeys(dataset for _, dataset in pairs))
        sections |= {name: self._dataset_section(name) for name in names}
        self.document = Document(
            "import", data | {"models": [*models.values()], "datasets": [*sections.values()]}
        )
        for assignment in self.naming.assignments:
            is_short = spelled(assignment.partition("=")[0].partition(".")[0]) in _DATASET_KEYS
            numbers = map(list(sections).index, names)
            self.document.apply([f"datasets.{n}.{assignment}" for n in numbers] if is_short else [assignment])
        return resolve_files(self.document)

    def _dataset_section(self, name: str) -> dict[str, Any]:
        held, source = self.held.get(name), self.sources.get(name)
        section = held.as_written() if held else {"name": name}
        claims = [claim for claim, _ in self._claims[name].values()]
        tasks = [claim.asked.task if claim.asked else None for claim in claims]
        if source and not is_built_in(source):
            section["path"] = source
            if encoding := RowSettings(encoding=self.naming.encoding).encoding_of(Path(source)):
                section["encoding"] = encoding
            if not held and name == DatasetConfig(path=Path(source).resolve().name).label:
                del section["name"]  # a user's own aime24.jsonl need not be the built-in
        elif source and source.lower() != name.lower():
            raise InputError(
                f"The built-in data set {source} cannot be called '{name}'. Leave that name out."
            )
        elif not (source or section.get("path")) and None not in tasks:
            self.from_rows.add(name)
            if not held:
                # A data set of math may have a few questions with choices.
                section["task"] = next((str(task) for task in tasks if task != "choice"), "choice")
        elif not (held or name.lower() in CATALOG):
            raise InputError(
                f"{claims[0].place}: the data set '{name}' has no questions. Add --questions {name}=FILE."
            )
        if task := self.naming.tasks.get(name, self.naming.tasks.get(None)):
            section["task"] = task
        if self.naming.extract:
            section["extract"] = self.naming.extract
        if held and section.get("task", task_name(held)).lower() != task_name(held).lower():
            raise InputError(
                f"--task is {section['task']}, but {name} in {self.path} has the task {task_name(held)}. "
                "Leave it out, or give these samples another --dataset."
            )
        return section

    def _asked_and_held(self, dataset: DatasetConfig) -> tuple[list[Question], list[Question]]:
        """Return the questions to have, and those held so far. A question enters with its first sample."""
        name = dataset.label
        held = read_whole_questions(self.before, name) if self.before and name in self.held else []
        offered = {question.id: question for question in held}
        claims, groups = self._without_excluded(dataset)
        if name in self.from_rows:
            joined, new = own_questions(claims, held, dataset)
            offered |= {question.id: question for question in new}
        else:
            if name in self.sources or not held:
                offered |= {
                    question.id: question for question in under_held_ids(load_questions(dataset), held)
                }
            joined = join(claims, offered.values(), self.sources.get(name, name))
        self.notices += joined.notices
        for question_id, numbers in zip(joined.ids, groups, strict=True):
            self.cells |= {number: (*self.cells[number][:3], question_id) for number in numbers}
        later, sampled = list(offered.values())[len(held) :], set(joined.ids)
        asked = [offered[q.id] for q in held] + [q for q in later if q.id in sampled]
        return [question for question in asked if question.id not in dataset.exclude], held

    def _without_excluded(self, dataset: DatasetConfig) -> tuple[list[Claim], list[list[int]]]:
        """Drop the groups of excluded questions, and return the other claims with their groups' numbers."""
        claims, groups = [], []
        for claim, numbers in self._claims[dataset.label].values():
            if claim.id in dataset.exclude:
                for number in numbers:
                    del self.cells[number]
            else:
                claims.append(claim)
                groups.append(numbers)
        if not claims:
            raise InputError(f"`exclude` leaves no row of {dataset.label}. Exclude fewer questions.")
        return claims, groups

    def _check_arms(self, run: Run) -> None:
        arms = {arm for of_pair in self.lots.values() for arm in of_pair}
        if len(arms) > MAX_ARMS:
            raise InputError(
                f"There are {len(arms):,} temperatures; the limit is {MAX_ARMS}. Check that column."
            )
        check_sampled(run.config.voting.temperatures or (), arms, self.document, ("voting", "temperatures"))
        if run.config.base_temperature is not None:
            check_sampled([label_of(run.config.base_temperature)], arms, self.document, ("base_temperature",))
        named = {str(pair): in_order(of_pair) for pair, of_pair in self.lots.items()}
        lots = (lot for of_pair in self.lots.values() for each in of_pair.values() for lot in each)
        check_analysis(run.config, named, {lot.drawing.stopping for lot in lots}, self.document)


def _checked_name(name: str, place: str) -> str:
    if len(name) > 300 or not name.isprintable():
        raise InputError(
            f"{place}: {shown(name)} is no name, which has 1 to 300 printable characters. Change it."
        )
    return name


def _chosen(file: Spooled, column: str, name: str | None) -> Iterable[str | None]:
    """Return the values of a column whose rows are taken. A name replaces a sole value, or picks one."""
    values = {getattr(group, column) for group in file.groups}
    named = sorted(filter(None, values))
    if name is None or len(named) < 2:
        return values
    if name not in named:
        raise InputError(
            f"{file.path}: the rows have several values of '{column}', and '{name}' is not among them. "
            f"{did_you_mean(name, named)}"
        )
    return {name, None}
