"""These checks cover what a run takes in: the questions, the models and the API keys."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from tsbatch.config.load import blaming
from tsbatch.config.pairs import make_task, model_spec, task_name
from tsbatch.config.profile import Profile
from tsbatch.config.schema import Config, DatasetConfig, ModelConfig
from tsbatch.config.yaml_document import Document
from tsbatch.engines import engine_class
from tsbatch.errors import InputError
from tsbatch.formats.findings import gathered
from tsbatch.region import members
from tsbatch.setup.doctor.finding import Finding, failed, ok, skipped, warning
from tsbatch.stages.prepare.questions import load_questions, pin_of
from tsbatch.stages.prepare.run import Prepared, prepare
from tsbatch.store.run import Run, check_new_folder
from tsbatch.text import counted, listed
from tsbatch.verdicts import Verdict


def check_inputs(
    config: Config, document: Document, run_dir: Path, profile: Profile | None
) -> Generator[Finding, None, Run | None]:
    """Check the questions and models, and return the run as a launch would make it, if it can be made."""
    time_limit = (profile or Profile()).time_to_sample
    try:
        Run.open(run_dir) if Run.exists(run_dir) else check_new_folder(run_dir)
    except InputError as error:
        yield failed("run", error)
        yield skipped("inputs", "Questions and models are checked against the run's folder.")
        return None
    suspects: list[str] = []
    try:
        with gathered(suspects.append):
            whole = prepare(config, document, run_dir, time_limit)
    except InputError as error:
        first = str(error)
    else:
        for dataset in config.datasets:
            yield _questions(dataset, whole.run.manifest.datasets[dataset.label].questions.bit_count())
        yield from (warning("questions", message) for message in suspects)
        for dataset in config.datasets:
            if task_name(dataset) == "code":
                yield from _references(dataset, whole)
        yield from (_model(model, whole) for model in config.models)
        return whole.run

    # A launch stops at its first complaint. Take the parts one by one, to hear them all.
    complaints, sound, suspects = set(), [], []
    held = Run.open(run_dir).manifest.datasets if Run.exists(run_dir) else {}
    for number, dataset in enumerate(config.datasets):
        try:
            with blaming(document, ("datasets", number)), gathered(suspects.append):
                record = held.get(dataset.label)
                count = len(load_questions(dataset, pin_of(dataset, record), is_new=record is None))
            yield _questions(dataset, count)
            sound.append(dataset)
        except InputError as error:
            complaints.add(str(error))
            yield failed("questions", error)
    yield from (warning("questions", message) for message in suspects)
    for model in config.models:
        asked = [dataset for dataset in sound if model.datasets is None or dataset.label in model.datasets]
        try:
            if asked:
                with gathered(suspects.append):  # which have been told
                    part = prepare(*_narrowed(config, document, model, asked), run_dir, time_limit)
                yield _model(model, part)
            else:
                with blaming(document, ("models", config.models.index(model))):
                    engine_class(model.engine).pin(model_spec(model))
                yield skipped("model", f"{model.label} is there, but has no questions to make prompts of.")
        except InputError as error:
            if str(error) not in complaints:
                yield failed("model", error)
            complaints.add(str(error))
    if not complaints:
        yield failed("inputs", first)
    return None


def _narrowed(
    config: Config, document: Document, model: ModelConfig, datasets: Sequence[DatasetConfig]
) -> tuple[Config, Document]:
    """Cut the config down to one model. In its document, the renumbered items keep their lines."""
    places = document.renumbered("models", [config.models.index(model)])
    places = places.renumbered("datasets", list(map(config.datasets.index, datasets)))
    return config.model_copy(update={"models": [model], "datasets": list(datasets)}), places


def _questions(dataset: DatasetConfig, count: int) -> Finding:
    checked = "tests" if task_name(dataset) == "code" else "gold answers"
    return ok(
        "questions", f"{dataset.label}: {counted(count, 'question')} ({task_name(dataset)}), {checked} usable"
    )


def _references(dataset: DatasetConfig, prepared: Prepared) -> Iterator[Finding]:
    """Grade each problem's reference solution. Where that fails, any right program probably fails too."""
    held, record = prepared.questions[dataset.label], prepared.run.manifest.datasets[dataset.label]
    questions = [held[number] for number in members(record.questions)]
    with closing(make_task(dataset)) as task:
        grades = {each.id: task.assess(each, each.solutions[:1])[0] for each in questions if each.solutions}
    if grades and (untried := [each.id for each in questions if not each.solutions]):
        yield warning(
            "reference",
            f"{dataset.label}: the tests of these problems were not tried, as their reference solution is "
            f"missing or is not valid Python: {listed(untried, 10)}.",
        )
    if failures := {name: grade for name, grade in grades.items() if grade.verdict != Verdict.CORRECT}:
        causes = listed([f"{name} ({grade.detail})" for name, grade in failures.items()], 10)
        yield warning(
            "reference",
            f"{dataset.label}: the tests fail {len(failures):,} of {len(grades):,} reference solutions, so "
            f"these problems may be unsolvable: {causes}. Mend the tests, allow more under `grading:`, "
            f"or set `exclude: [{listed(list(map(repr, failures)), 200)}]`.",
        )
    elif grades:
        yield ok("reference", f"{dataset.label}: the tests pass {counted(len(grades), 'reference solution')}")


def _model(model: ModelConfig, prepared: Prepared) -> Finding:
    record = prepared.run.manifest.models[model.label]
    prompts = [p for pair, held in prepared.prompts.items() if pair.model.label == model.label for p in held]
    longest = max((len(prompt.token_ids) for prompt in prompts), default=0)
    context = prepared.run.manifest.context_length(model)
    facts = [
        f"revision {revision[:18]}" if (revision := record.revisions.get("model")) else "",
        f"longest prompt {counted(longest, 'token')}" if longest else "",
        f"max_tokens fits the context of {context:,}" if context else "its context length is unknown",
    ]
    return ok("model", f"{model.label}: {', '.join(filter(None, facts))}")


def check_keys(config: Config) -> Iterator[Finding]:
    """Check that the keys are set. No server is asked: that costs money, and may work only on a node."""
    for model in config.models:
        if model.engine_class.is_remote:
            address = {
                key: model.engine_args[key] for key in ("base_url", "api_key_env") if key in model.engine_args
            }
            if problem := _key_problem(**address):
                yield failed("key", f"{model.label}: {problem}")
    if judge := config.judge:
        if problem := _key_problem(base_url=judge.base_url, api_key_env=judge.api_key_env):
            yield warning("judge", f"{problem} Only `tsbatch judge` needs it.")
        else:
            yield ok("judge", f"{judge.model}: the environment has what its server needs")


def _key_problem(**address: str | None) -> str | None:
    from tsbatch.client.server import Server

    try:
        Server(**address).close()  # type: ignore[arg-type]
    except InputError as error:
        return str(error)
    return None
