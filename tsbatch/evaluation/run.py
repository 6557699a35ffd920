"""Takes a config through the stages in this process, and gives the results as one flat dict."""

import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from tsbatch.chain import CHAIN, Stage
from tsbatch.config.load import checked_config
from tsbatch.config.schema import Config, DatasetConfig, ModelConfig
from tsbatch.config.yaml_document import Document
from tsbatch.control import Control, Setup
from tsbatch.errors import InputError, WorkError
from tsbatch.evaluation.models import model_entry
from tsbatch.evaluation.questions import dataset_entries, grader_keys
from tsbatch.evaluation.values import plain
from tsbatch.formats.findings import gathered
from tsbatch.pool import Pool
from tsbatch.stages.execute import execute
from tsbatch.stages.generate.grader import InlineGrader
from tsbatch.stages.generate.sampling import LoadedModel, generate
from tsbatch.stages.prepare.run import prepare
from tsbatch.state.pair import PairState
from tsbatch.state.results import read_tables
from tsbatch.state.run import RunState
from tsbatch.store.pools import read_pool
from tsbatch.store.run import Run
from tsbatch.verdicts import Verdict

_OF_A_LAUNCH = ("models", "datasets", "judge", "scorers", "max_gpu_hours")
_DECIDED = (Verdict.CORRECT, Verdict.WRONG)
_SHARD_SECONDS = 86_400
"""No job has to end, so shards are as large as for the longest one."""


def evaluate(
    questions: Any, model: Any, *, grader: Any = None, at: str = "@", **config: Any
) -> dict[str, float]:
    """Sample and grade in this process, leave no files, and return figures such as `pass@8/0.6`.

    `questions` is a list of dicts, or data sets as a config names them. `model` is an id, an `Engine`, or a
    loaded `(model, tokenizer)`, which is left as it was found. `grader` is a task's name or any callable of
    (question, trace, gold). `config` takes the keys of a run, a model and a data set. MLflow refuses `@` in
    a name, so `at` can replace it.
    """
    notices: list[str] = []
    figures = _in_scratch_folder(questions, model, grader, config, notices.append)
    for notice in notices:
        warnings.warn(notice, stacklevel=2)
    return {name.replace("@", at): value for name, value in figures.items()}


def _in_scratch_folder(
    questions: Any, model: Any, grader: Any, keys: Mapping[str, Any], warn: Callable[[str], None]
) -> dict[str, float]:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tsbatch-")))
        file = scratch / "questions.jsonl"

        def as_given(message: object) -> str:
            text = str(message).replace(str(file), "questions")
            # Advice on how to go on in the scratch folder follows the cause, and cannot be taken.
            return f"{text.partition('. ')[0]}." if str(scratch) in text else text

        of_run, of_model, of_dataset = _sorted_keys(keys)
        of_run["models"] = [model_entry(model, of_model, stack)]
        of_run["datasets"] = dataset_entries(questions, of_dataset | grader_keys(grader, stack), file)
        try:
            with gathered(lambda message: warn(as_given(message))):
                config, document = checked_config(Document("evaluate", plain(of_run), Path.cwd()))
                if config.stopping.is_biased:
                    raise InputError(
                        f"evaluate has no figures under `early_exit: {config.early_exit}`. Use `settled`."
                    )
                run = prepare(config, document, scratch / "run", lambda model: _SHARD_SECONDS).commit()
            pair_states = _through_aggregate(run).pairs.values()
        except InputError as error:
            raise InputError(as_given(error)) from None
        return {
            f"{each.pair.dataset.label}/{name}" if len(pair_states) > 1 else name: float(value)
            for each in pair_states
            for name, value in _figures(each, warn)
        }


def _sorted_keys(keys: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """Share the keys out to the run, the model and the data set. The run gets, and refuses, unknown ones."""
    of_run, of_model, of_dataset = {}, {}, {}
    for key, value in keys.items():
        if key in _OF_A_LAUNCH:
            raise InputError(f"evaluate does not take `{key}`. Remove it, or use tsbatch.launch.")
        if key == "dataset":
            of_dataset["name"] = value
        elif key in ModelConfig.model_fields and key not in Config.model_fields:
            of_model[key] = value
        elif key in DatasetConfig.model_fields and key not in Config.model_fields:
            of_dataset[key] = value
        else:
            of_run[key] = value
    return of_run, of_model, of_dataset


def _through_aggregate(run: Run) -> RunState:
    """Do the stages, as often as `aggregate` finds that a stopped cell needs more traces."""
    control, stages = Control(), [stage for stage in CHAIN[1:] if stage in Stage.AGGREGATE.needs]
    with closing(LoadedModel()) as loaded:
        while shards := [shard for item in RunState(run).unfinished(Stage.GENERATE) for shard in item.shards]:
            generate(run, shards, loaded, control, grader=InlineGrader)
            for stage in (*stages, Stage.AGGREGATE):
                run_state = RunState(run)
                for item in run_state.unfinished(stage):
                    execute(run_state, item, Setup(control))
    return RunState(run)


def _figures(pair_state: PairState, warn: Callable[[str], None]) -> Iterator[tuple[str, float]]:
    tables, pool = read_tables(pair_state, Stage.AGGREGATE, ["questions"]), read_pool(pair_state.pool_path)
    # A suspect's fix is left out, as it is a command for a run's folder.
    severe = [
        f"{row['dataset']}: {row['cause']}" for row in tables["suspects"] if row["severity"] == "severe"
    ]
    if (pool.verdict == Verdict.GRADER_ERROR).any() and not np.isin(pool.verdict, _DECIDED).any():
        raise WorkError(f"The grader failed on every trace. {' '.join(severe)}")
    for cause in severe:
        warn(cause)
    for row in tables.get("pass_at_k", ()):
        if row["pass_at_k"] is not None and (len(pool.arms) > 1 or row["temperature"] in pool.arms):
            yield f"pass@{row['k']}/{row['temperature']}", row["pass_at_k"]
    if fair := pool.fair_part():
        yield from _means(fair)
    yield "traces", pool.n.sum()


def _means(pool: Pool) -> Iterator[tuple[str, float]]:
    """Yield the mean length and entropy of each arm's traces, and the share of each kind of failure."""
    for number, arm in enumerate(pool.arms):
        is_held = pool.verdict[:, number] >= 0
        verdicts, tokens = pool.verdict[:, number][is_held], pool.tokens[:, number][is_held]
        entropy = pool.entropy[:, number][is_held]
        values = {
            "tokens": tokens[tokens >= 0],
            "entropy": entropy[~np.isnan(entropy)],
            "truncated": pool.truncated[:, number][is_held],
            **{each.label: verdicts == each for each in (Verdict.NO_ANSWER, Verdict.GRADER_ERROR)},
        }
        yield from ((f"{name}/{arm}", each.mean(dtype=float)) for name, each in values.items() if len(each))
