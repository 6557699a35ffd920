"""Offers runs to notebooks and scripts. docs/python.md shows how to use it."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tsbatch.analysis.guarded import guarded
from tsbatch.analysis.passk.advice import Advice, advise
from tsbatch.analysis.suspects import from_rows
from tsbatch.analysis.tables.columns import COLUMNS
from tsbatch.chain import Stage
from tsbatch.commands import waiting
from tsbatch.commands.comparing import compare_runs
from tsbatch.commands.figures import find_picture, look_for
from tsbatch.commands.goal import check_goal, state_after
from tsbatch.commands.judging import JudgeListener, grade_run, judge_run
from tsbatch.commands.launch import Started, read_settings, resubmit, wait_for
from tsbatch.commands.launch import launch as launch_run
from tsbatch.commands.scoring import score_run
from tsbatch.commands.stages import report_in, run_through, simulate_voting
from tsbatch.config.yaml_document import Document
from tsbatch.control import Listener
from tsbatch.errors import InputError, WorkError, did_you_mean
from tsbatch.evaluation.values import plain
from tsbatch.exchange import importing
from tsbatch.exchange.export import ExportOptions, export_traces
from tsbatch.exchange.thinning import Thinning
from tsbatch.pool import Pool
from tsbatch.region import members
from tsbatch.report.compare.differences import (
    MarkedComparisons,
    difference_rows,
    overall_matches,
    trainings_of,
)
from tsbatch.report.tables.checkpoints import checkpoint_rows
from tsbatch.report.words import for_run
from tsbatch.runners.gpus import GpuChoice
from tsbatch.runners.jobs import Goal
from tsbatch.runners.profiles import choose_gpus
from tsbatch.runners.slurm.squeue import read_queue
from tsbatch.runners.status import Status
from tsbatch.stages.results import current_tables
from tsbatch.state.run import RunState
from tsbatch.store.pools import read_pool
from tsbatch.store.questions import read_questions
from tsbatch.store.run import Run
from tsbatch.tasks import Question
from tsbatch.traces.reading import Selection, Trace, read_traces, selected_pairs
from tsbatch.verdicts import Verdict

if TYPE_CHECKING:
    from matplotlib.figure import Figure

StrPath = str | PathLike[str]
_NOT_IN_FULL = (
    "The cells of {} were not drawn in full, so a mean over these traces is biased. For figures, use "
    "`table()` or `pool().fair_part()`."
)


class Sweep:
    """A sweep gives access to one run. Each call reads the files afresh, so it follows a run that is going.

    A method with a command's name does what that command does. `overrides` are its `--set` options. Bad
    input raises InputError, and work that has ended short of its goal raises WorkError.
    """

    def __init__(self, path: StrPath) -> None:
        self.path = Run.open(Path(path).expanduser()).path

    def __repr__(self) -> str:
        return f"Sweep({str(self.path)!r})"

    @property
    def _run(self) -> Run:
        return Run.open(self.path)

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """The names of each pair, as (model, dataset)."""
        return [(pair.model.label, pair.dataset.label) for pair in self._run.pairs]

    def status(self) -> dict[str, Any]:
        """Return what `tsbatch status --json` prints."""
        return Status(read_queue(self._run, tolerant=True)).as_json()

    def pool(self, model: str | None = None, dataset: str | None = None) -> Pool:
        """Read a pair's [question, arm, sample] arrays. A name may be left out where there is only one.

        Raises WorkError unless the pool is up to date with the samples and the settings. If it stopped
        early, its arrays raise ValueError where a figure from them would be biased.
        """
        chosen = selected_pairs(self._run, Selection(_some(model), _some(dataset)))
        if len(chosen) > 1:
            raise InputError(f"Name the model and the data set: one of {self.pairs}.")
        if not chosen[0].has(chosen[0].pool_path):
            raise WorkError(f"{chosen[0].pair} has no up-to-date pool. Run `tsbatch aggregate {self.path}`.")
        return guarded(read_pool(chosen[0].pool_path))

    def table(self, name: str) -> list[dict[str, Any]]:
        """Return the up-to-date rows of a result table, such as `summary`, for `pandas.DataFrame`."""
        if name not in COLUMNS:
            raise InputError(f"There is no table '{name}'. {did_you_mean(name, COLUMNS)}")
        tables = current_tables(RunState(self._run))
        if name not in tables:
            raise WorkError(f"{self.path} has no up-to-date {name} table. Run `tsbatch report {self.path}`.")
        return list(tables[name])

    def advice(
        self, model: str | None = None, dataset: str | None = None, budget: int | None = None
    ) -> Advice | None:
        """Advise how to spend `budget` samples a question, as the report does. Names are as in `pool`.

        It is None if the pair has fewer than two temperatures to choose from, or early exit has biased it.
        A warning names each severe doubt about the pair's results.
        """
        if budget is not None and budget < 1:
            raise InputError(f"budget is {budget}. It must be 1 or more.")
        pool = self.pool(model, dataset).as_drawn()
        settings = selected_pairs(self._run, Selection([pool.model], [pool.dataset]))[0].pair.settings
        rows = [
            row
            for row in current_tables(RunState(self._run)).get("suspects", ())
            if (row["model"], row["dataset"], row["severity"]) == (pool.model, pool.dataset, "severe")
        ]
        _warn([for_run(str(suspect), self.path) for suspect in from_rows(rows)])
        return advise(pool, settings.base_temperature, abs(settings.seed), budget)

    def questions(self, dataset: str) -> list[Question]:
        """Return a data set's questions, in the order of a pool's first axis."""
        pair_state = selected_pairs(self._run, Selection(datasets=[dataset]))[0]
        everything = read_questions(pair_state.run, dataset)
        return [everything[number] for number in members(pair_state.questions)]

    def traces(
        self,
        model: str | None = None,
        dataset: str | None = None,
        question_id: str | None = None,
        temperature: float | str | None = None,
        verdict: Verdict | str | None = None,
        with_tokens: bool = False,
    ) -> Iterator[Trace]:
        """Stream the traces that match. `with_tokens` adds what `store_tokens` kept.

        It warns if cells stopped early, as a mean over their traces would be biased.
        """
        selection = _selection(model, dataset, question_id, temperature, verdict)
        stopped = [
            each for each in selected_pairs(self._run, selection) if not each.source.stopping.is_in_full
        ]
        _warn([_NOT_IN_FULL.format(each.pair) for each in stopped[:1]])
        return read_traces(self._run, selection, with_tokens)

    def export(
        self,
        out: StrPath,
        *,
        model: str | None = None,
        dataset: str | None = None,
        question_id: str | None = None,
        temperature: float | str | None = None,
        verdict: Verdict | str | None = None,
        with_text: bool = True,
        format: str = "rows",
        truncated: bool = True,
        duplicates: bool = True,
        max_per_question: int | None = None,
        pass_rate: tuple[float | None, float | None] | str | None = None,
    ) -> int:
        """Write the traces that match to a .jsonl, .csv or .parquet file, and return how many there were.

        `format="chat"` writes training data. `truncated=False` and `duplicates=False` leave those out.
        `format="questions"` writes the user's own rows, and `pass_rate=(low, high)` keeps a range of them.
        """
        selection = _selection(model, dataset, question_id, temperature, verdict)
        options = ExportOptions(
            format, with_text, Thinning(truncated, duplicates, max_per_question), pass_rate
        )
        exported = export_traces(self._run, Path(out).expanduser(), selection, options)
        _warn(exported.notices)
        return exported.rows

    def resubmit(
        self,
        *,
        cluster: StrPath | None = None,
        overrides: Sequence[str] = (),
        wait: bool = False,
        gpus: str | Sequence[int | str] | None = None,
        gpus_per_engine: int | None = None,
    ) -> None:
        """Start whatever the run lacks and has no job for. It is always safe to call."""
        chosen = GpuChoice.parse(gpus, gpus_per_engine)
        _finish(resubmit(self.path, _text(cluster), overrides, Listener(), chosen), wait)

    def cancel(self, *, forget: bool = False) -> int:
        """Stop the run's jobs, and return how many array tasks there were. What they saved is kept."""
        cancelled, _ = waiting.cancel(self._run, forget=forget)
        return cancelled

    def verify(
        self,
        *,
        cluster: StrPath | None = None,
        wait: bool = False,
        partial: bool = False,
        force: bool = False,
    ) -> None:
        """Grade the traces that have no up-to-date verdict, or with `force` all of them."""
        _finish(run_through(Stage.VERIFY, self.path, _text(cluster), Listener(), partial, force), wait)

    def grade(
        self,
        *,
        overrides: Sequence[str] = (),
        datasets: Sequence[str] = (),
        cluster: StrPath | None = None,
        wait: bool = False,
    ) -> None:
        """Have a model grade what the rules leave open. `overrides` such as `grader.model=NAME` name it."""
        _finish(grade_run(self.path, overrides, datasets, _text(cluster), Listener()), wait)

    def score(
        self, *, overrides: Sequence[str] = (), cluster: StrPath | None = None, wait: bool = False
    ) -> None:
        """Score the traces that lack a score. `overrides` such as `scorers.NAME.model=ID` add a scorer."""
        _finish(score_run(self.path, _text(cluster), overrides, Listener()), wait)

    def aggregate(
        self,
        *,
        cluster: StrPath | None = None,
        wait: bool = False,
        partial: bool = False,
        overrides: Sequence[str] = (),
    ) -> None:
        """Make the pools and the Pass@K tables, after verifying if need be."""
        started = run_through(
            Stage.AGGREGATE, self.path, _text(cluster), Listener(), partial, assignments=overrides
        )
        _finish(started, wait)

    def vote(
        self,
        *,
        tau_intra: float | None = None,
        tau_cross: float | None = None,
        min_rounds: int | None = None,
        temperatures: Sequence[float] | None = None,
        partial: bool = False,
        overrides: Sequence[str] = (),
    ) -> None:
        """Make the voting tables, here. The options replace the config's until the next vote or launch."""
        options = {
            "tau_intra": tau_intra,
            "tau_cross": tau_cross,
            "min_rounds": min_rounds,
            "temperatures": None if temperatures is None else list(temperatures),
        }
        _finish(simulate_voting(self.path, options, Listener(), partial, overrides), wait=False)

    def report(
        self,
        *,
        cluster: StrPath | None = None,
        wait: bool = False,
        partial: bool = False,
        overrides: Sequence[str] = (),
        style: StrPath | None = None,
        width: float | None = None,
        arms: Sequence[str | float] = (),
    ) -> None:
        """Write results/report.html with its figures, after the stages before it if need be.

        `style`, `width` and `arms` are as in `figure`, and apply to the PDF and PNG files.
        """
        look = look_for(self.path, _text(style), width, arms)
        _finish(report_in(look, self.path, _text(cluster), Listener(), partial, overrides), wait)

    def figure(
        self,
        name: str,
        model: str | None = None,
        dataset: str | None = None,
        *,
        style: StrPath | None = None,
        width: float | None = None,
        arms: Sequence[str | float] = (),
    ) -> "Figure":
        """Draw one of the report's figures, such as `pass-at-k`, and return it as a matplotlib Figure.

        `style` is the name or the file of a matplotlib style, `width` is in inches, and `arms` chooses the
        curves. The model and the data set may be left out where the figure's name is enough.
        """
        look = look_for(self.path, _text(style), width, arms)
        return find_picture(self._run, name, model, dataset).figure(look)

    def judge(
        self,
        *,
        overrides: Sequence[str] = (),
        max_calls: int | None = None,
        dry_run: bool = False,
        cluster: StrPath | None = None,
        wait: bool = False,
    ) -> int:
        """Have a model check the rare correct traces, and return the number of calls that this takes.

        It does not ask before it spends. With `dry_run` it only counts the calls.
        """
        if max_calls is not None and max_calls < 0:
            raise InputError(f"max_calls is {max_calls}. It must be 0 or more.")
        plan = judge_run(
            self.path,
            overrides,
            JudgeListener(),
            max_calls=max_calls,
            dry_run=dry_run,
            cluster=_text(cluster),
            wait=wait,
        )
        _warn(plan.not_ready)
        return plan.calls

    def wait(self) -> None:
        """Return when no job is left. Raises WorkError if the run is then not complete."""
        wait_for(Started(self._run, Goal()), Listener())
        if not (state := self.status())["complete"]:
            causes = dict.fromkeys(f"{failure['stage']}: {failure['cause']}" for failure in state["failures"])
            run_state = RunState(self._run)
            raise WorkError(
                "\n".join(
                    [f"{self.path} is not complete.", *run_state.gaps(), *run_state.absences(), *causes]
                )
            )


def open_run(path: StrPath) -> Sweep:
    """Open the run at `path`. Raises InputError if it is not a run directory."""
    return Sweep(path)


def launch(
    config: StrPath | Mapping[str, Any],
    run_dir: StrPath,
    cluster: StrPath | None = None,
    overrides: Sequence[str] = (),
    wait: bool = False,
    *,
    gpus: str | Sequence[int | str] | None = None,
    gpus_per_engine: int | None = None,
) -> Sweep:
    """Launch a config file, or a dict of its keys, as `tsbatch launch` does. `overrides` are its `--set`.

    A local run has ended when this returns, and so has one on Slurm if you `wait`. Raises InputError for
    bad input, and WorkError if the run has ended and is not complete.
    """
    if isinstance(config, Mapping):
        document = Document("config", plain(config))
    else:
        document = Document.read(Path(config).expanduser())
    folder = Path(run_dir).expanduser()
    checked, document, profile = read_settings(document, folder, _text(cluster), overrides)
    chosen = choose_gpus(GpuChoice.parse(gpus, gpus_per_engine), _text(cluster), folder, profile)
    launch_run(checked, document, folder, profile, Goal(), Listener(), chosen)
    sweep = Sweep(folder)
    if wait or profile is None:
        sweep.wait()
    return sweep


def import_samples(
    files: StrPath | Sequence[StrPath],
    run_dir: StrPath,
    *,
    questions: StrPath | Mapping[str, StrPath] | None = None,
    task: str | Mapping[str, str] | None = None,
    dataset: str | None = None,
    model: str | None = None,
    temperature: float | str | None = None,
    extract: str | None = None,
    columns: Mapping[str, str] | None = None,
    renumber: bool = False,
    id_pattern: str | None = None,
    encoding: str | None = None,
    overrides: Sequence[str] = (),
) -> Sweep:
    """Make a run from samples drawn elsewhere, or add to one, as `tsbatch import` does.

    `questions` and `task` are one value for all data sets, or a dict by data set. `columns` gives the
    files' own name for each of ours, as in `{"text": "reply"}`.
    """
    paths = [files] if isinstance(files, str | PathLike) else files
    if not paths:
        raise InputError("There is no file to import. Name at least one.")
    sources = [(name, str(Path(source).expanduser())) for name, source in _by_dataset(questions).items()]
    naming = importing.Naming(sources, _by_dataset(task), extract, dataset, model, overrides)
    rows = importing.RowSettings(
        columns or {}, _text(temperature), extract is not None, renumber, id_pattern, encoding
    )
    folder = Path(run_dir).expanduser()
    imported = importing.import_samples([Path(path).expanduser() for path in paths], folder, naming, rows)
    _warn(imported.notices)
    return Sweep(folder)


def compare(
    runs: StrPath | Sequence[StrPath],
    reference: str,
    *,
    datasets: Sequence[str] = (),
    mixes: Sequence[Sequence[str]] = (),
) -> list[dict[str, Any]]:
    """Set the models of some runs against a reference, and return the rows of `tsbatch compare --csv`.

    Each of `mixes` lists the models of one even mix. The verdicts over a model's data sets come last, with
    `all data sets` as their data set.
    """
    if any(isinstance(mix, str) for mix in mixes):
        raise InputError("Each of mixes is a list of models, as in mixes=[['a', 'b']].")
    found, mixed, notices = compare_runs(_run_paths(runs), reference, datasets, mixes)
    _warn(notices)
    every: list[MarkedComparisons] = [*found, *mixed]
    return difference_rows([*every, *overall_matches(every)])


def checkpoints(
    runs: StrPath | Sequence[StrPath], reference: str, *, datasets: Sequence[str] = ()
) -> list[dict[str, Any]]:
    """Return each checkpoint's Pass@K and entropy, and the K at which its curve crosses the reference's.

    The rows are those of checkpoints.csv. There are none if no model but the reference has a `step`.
    """
    found, _, notices = compare_runs(_run_paths(runs), reference, datasets)
    _warn(notices)
    return [row for training in trainings_of(found) for row in checkpoint_rows(training)]


def _run_paths(runs: StrPath | Sequence[StrPath]) -> list[Path]:
    return [Path(run).expanduser() for run in ([runs] if isinstance(runs, str | PathLike) else runs)]


def _by_dataset(value: StrPath | Mapping[str, StrPath] | None) -> dict[str | None, str]:
    """Spell an argument as a dict by data set, in which the key None stands for every data set."""
    if isinstance(value, Mapping):
        return {name: str(each) for name, each in value.items()}
    return {} if value is None else {None: str(value)}


def _selection(
    model: str | None,
    dataset: str | None,
    question_id: str | None,
    temperature: float | str | None,
    verdict: Verdict | str | None,
) -> Selection:
    if isinstance(verdict, str):
        by_label = {known.label: known for known in Verdict}
        if verdict not in by_label:
            raise InputError(f"There is no verdict '{verdict}'. {did_you_mean(verdict, by_label)}")
        verdict = by_label[verdict]
    return Selection(*map(_some, (model, dataset, temperature, _text(question_id), verdict)))


def _finish(started: Started, wait: bool) -> None:
    """Check that the work has met its goal, unless it is in Slurm's queue and the caller does not wait."""
    if started.is_queued:
        if not wait:
            return
        wait_for(started, Listener())
    _warn(check_goal(started, state_after(started)), stacklevel=4)


def _warn(notices: Sequence[str], stacklevel: int = 3) -> None:
    """Give the notices that a command would print as warnings, which point at the caller's line."""
    for notice in notices:
        warnings.warn(notice, stacklevel=stacklevel)


def _some(value: Any) -> list[Any]:
    return [] if value is None else [value]


def _text(value: object) -> str | None:
    return None if value is None else str(value)
