"""Builds the run that imported traces will form: its models, data sets, config and questions."""

import secrets
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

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
from tsbatch.exchange.importing.asked import AskedQuestions
from tsbatch.exchange.importing.joining import Claim, join, own_questions
from tsbatch.exchange.importing.rows import RowSettings
from tsbatch.exchange.importing.spool import Spool, Spooled
from tsbatch.formats.row import shown
from tsbatch.stages.prepare.questions import load_questions, numbered, under_held_ids
from tsbatch.state.pair import PairState
from tsbatch.store.imports import ArmKey
from tsbatch.store.manifest import Drawing, Manifest, ModelRecord
from tsbatch.store.own_rows import held_own_rows
from tsbatch.store.question_list import Questions
from tsbatch.store.questions import stream_whole_questions
from tsbatch.store.run import Run

DEFAULT_MODEL = "imported"
DEFAULT_DATASET = "questions"
MAX_PAIRS = 1000
_RUN_KEYS = ("voting", "analysis", "mixes", "judge", "base_temperature", "seed")
_DATASET_KEYS = ("grading", "grader", "columns", "extract", "encoding", "exclude")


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
    """A run builder finds the arm and the question of each spooled trace, and makes a run that has them."""

    def __init__(
        self, path: Path, before: Run | None, naming: Naming, spool: Spool, asked: AskedQuestions
    ) -> None:
        self.path, self.before, self.naming, self.spool, self.asked = path, before, naming, spool, asked
        self.held = {dataset.label: dataset for dataset in before.config.datasets} if before else {}
        self.sources = {name or self._stem(source): source for name, source in naming.questions}
        self.questions: dict[str, Questions] = {}
        self.traces: dict[ArmKey, np.ndarray] = {}
        """The numbers of each arm's traces, ascending. Traces that are left out are in none."""
        self.notices: list[str] = []
        self.from_rows: set[str] = set()
        """The data sets whose questions come from the rows of samples."""
        self.lots: dict[Pair, dict[str, list[Lot]]] = {}
        """By pair and arm."""
        self._mentions = list(spool.mentions)
        self._of_dataset: dict[str, array[int]] = defaultdict(lambda: array("i"))
        """The numbers of each data set's mentions."""
        self._first_traces = np.full(len(self._mentions), len(spool.bodies))
        self._numbers = np.full(len(self._mentions), -1, np.int32)
        """The number of each mention's question in the run, or -1 if it is excluded."""
        spool.mentions.clear()

    def questions_of(self, traces: np.ndarray) -> np.ndarray:
        return self._numbers[self.spool["mention"][traces]]

    def _stem(self, source: str) -> str:
        if is_built_in(source):
            return source.lower()
        path = str(Path(source).resolve())
        same = [name for name, dataset in self.held.items() if dataset.path == path]
        return same[0] if len(same) == 1 else DatasetConfig(path=Path(source).name).label

    def _name_arms(self) -> None:
        spool, only_dataset = self.spool, self._only_dataset(self.spool.files)
        is_chosen = np.zeros(len(spool.groups), bool)
        for file in spool.files:
            models = _chosen(file, "model", self.naming.model)
            datasets = _chosen(file, "dataset", only_dataset if file.is_export else None)
            for group, number in file.groups.items():
                is_chosen[number] = group.model in models and group.dataset in datasets
        if not is_chosen.any():
            raise InputError("No row has both this --model and this --dataset. Leave one out.")
        traces = np.flatnonzero(is_chosen[spool["group"]])
        np.minimum.at(self._first_traces, spool["mention"][traces], traces)
        for mention in np.flatnonzero(self._first_traces < len(spool.bodies)).tolist():
            self._of_dataset[only_dataset or self._dataset_of(mention)].append(mention)
        names, dataset_of = list(self._of_dataset), np.zeros(len(self._mentions), np.int64)
        for number, mentions in enumerate(self._of_dataset.values()):
            dataset_of[mentions] = number
        codes = spool["group"][traces] * np.int64(len(names)) + dataset_of[spool["mention"][traces]]
        order = np.argsort(codes, kind="stable")
        parts = defaultdict(list)
        for part in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
            number, dataset = divmod(int(codes[part[0]]), len(names))
            group, place = spool.groups[number][1], spool.place(traces[part[0]])
            model = _checked_name(self.naming.model or group.model or DEFAULT_MODEL, place)
            parts[model, _checked_name(names[dataset], place), group.arm].append(
                traces[part].astype(np.int32)
            )
        self.traces = {arm: np.sort(np.concatenate(of_arm)) for arm, of_arm in parts.items()}

    def _claim(self, mention: int) -> Claim:
        _, question_id, asked, is_request, digest = self._mentions[mention]
        origin = self.spool.origin(self._first_traces[mention])
        return Claim(
            question_id, None if asked is None else self.asked.listed[asked], is_request, digest, *origin
        )

    def _claims(self, mentions: Iterable[int]) -> Iterator[Claim]:
        return map(self._claim, mentions)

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

    def _dataset_of(self, mention: int) -> str:
        if named := self._mentions[mention][0]:
            return named
        known, claim = list(self.sources or self.held), self._claim(mention)
        if asked := claim.asked:
            has_questions = self.sources or (len(known) == 1 and self.held[known[0]].path)
            if asked.dataset and (asked.dataset in known or (asked.task and not has_questions)):
                return asked.dataset
            if not known and asked.task:
                return DEFAULT_DATASET
        if not known:
            raise InputError(
                f"{claim.place}: the row does not hold both a question and its gold answer. Give --questions "
                "FILE, or name their columns with --column question=NAME and --column gold=NAME."
            )
        if len(known) != 1:
            raise InputError(
                f"{claim.place}: the row names no data set. Give one --questions FILE, or a --dataset."
            )
        return known[0]

    def build(self) -> Run:
        """Return the run as it will be. Nothing is written."""
        self._name_arms()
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
            if dataset.label in self._of_dataset:
                self.questions[dataset.label], manifest.datasets[dataset.label] = numbered(
                    dataset, *self._asked_and_held(dataset)
                )
        self._mentions.clear()
        kept = {arm: traces[self.questions_of(traces) >= 0] for arm, traces in self.traces.items()}
        self.traces = {arm: traces for arm, traces in kept.items() if len(traces)}
        self._gather_lots(run)
        self._check_arms(run)
        return run

    def _gather_lots(self, run: Run) -> None:
        """List the lots of each arm, the run's own first. Raises InputError if they cannot be pooled."""
        brought: dict[tuple[str, str], Counter[tuple[int, str, Drawing]]] = defaultdict(Counter)
        for arm, traces in self.traces.items():
            for number, count in zip(
                *np.unique(self.spool["group"][traces], return_counts=True), strict=True
            ):
                file, group = self.spool.groups[number]
                brought[arm[:2]][file, group.arm, group.drawing] += int(count)
        for pair in run.pairs:
            source, arms = PairState(run, pair).source, self.lots.setdefault(pair, {})
            for label, files in source.files.items():
                # The verdicts of lost files may still count.
                held = files + [file for file in source.lost_files if file.arm == label]
                count = sum(file.totals.traces for file in held)
                arms[label] = [Lot(str(self.path), source.recorded_drawing(label), count)]
            of_pair = brought[pair.model.label, pair.dataset.label]
            for (file, label, drawing), count in sorted(of_pair.items(), key=lambda item: item[0][0]):
                arms.setdefault(label, []).append(Lot(str(self.spool.files[file].path), drawing, count))
            check_poolable(pair, arms)

    def _config(self) -> Config:
        data = self.before.config.as_written() if self.before else {"models": [], "datasets": []}
        pairs = dict.fromkeys(arm[:2] for arm in self.traces)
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
        claims = () if source or section.get("path") else self._claims(self._of_dataset[name])
        tasks = dict.fromkeys(claim.asked.task if claim.asked else None for claim in claims)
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
            place = self._claim(self._of_dataset[name][0]).place
            raise InputError(f"{place}: the data set '{name}' has no questions. Add --questions {name}=FILE.")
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

    def _asked_and_held(self, dataset: DatasetConfig) -> tuple[Questions, Questions]:
        """Return the questions to have, and those held so far. A question enters with its first sample."""
        name, held, excluded = dataset.label, Questions(), set(dataset.exclude)
        if self.before and name in self.held:
            held = Questions.of(stream_whole_questions(self.before, name))
            held = replace(held, own_rows=(held_own_rows(self.before, name),))
        mentions = array(
            "i", (each for each in self._of_dataset[name] if self._mentions[each][1] not in excluded)
        )
        if not mentions:
            raise InputError(f"`exclude` leaves no row of {name}. Exclude fewer questions.")
        claims, offered = partial(self._claims, mentions), held
        if name in self.from_rows:
            joined, new = own_questions(claims, held, dataset, self.asked)
            offered |= new
        else:
            if name in self.sources or not held:
                offered |= under_held_ids(load_questions(dataset, with_prefills=False), held)
            joined = join(claims, offered, self.sources.get(name, name))
        self.notices += joined.notices
        sampled = set(joined.ids)
        in_run = [
            each for each in offered.ids if each in held.ids or (each in sampled and each not in excluded)
        ]
        numbers = {each: number for number, each in enumerate(in_run) if each not in excluded}
        self._numbers[mentions] = [numbers.get(each, -1) for each in joined.ids]
        return offered.only(numbers), replace(held, own_rows=())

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
