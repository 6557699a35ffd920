"""Decides which models `tsbatch compare` sets against which, within a run or across runs."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tsbatch.chain import Stage
from tsbatch.errors import InputError, WorkError, did_you_mean
from tsbatch.region import members
from tsbatch.report.compare.differences import MixMatch, Side
from tsbatch.state.pair import PairState
from tsbatch.store.pools import read_pool
from tsbatch.store.questions import read_questions
from tsbatch.store.run import Run
from tsbatch.text import listed


@dataclass(frozen=True)
class ComparedModel:
    """A compared model is one pair of one of the runs that `tsbatch compare` was given."""

    name: str
    """The model's name, followed by `@` and its run if several runs have a model of that name."""
    pair_state: PairState
    series: str | None = None
    """The training that it belongs to, followed by `@` and its run if there are several runs."""

    @property
    def dataset(self) -> str:
        return self.pair_state.pair.dataset.label

    def side(self) -> Side:
        """Read the pair's pool, and keep what a comparison needs."""
        pool = replace(read_pool(self.pair_state.pool_path), model=self.name)
        return Side.of(pool, self.pair_state.pair, self.series)

    def questions(self) -> dict[str, tuple[list[str], str]]:
        """Return each question's words and gold answer by id, to check that two runs ask the same."""
        questions = read_questions(self.pair_state.run, self.dataset)
        used = (questions[number] for number in members(self.pair_state.questions))
        return {question.id: (question.text.split(), question.answer.strip()) for question in used}


def models_in(paths: Sequence[Path]) -> list[ComparedModel]:
    """Open the runs at `paths`, and list every pair in them under a name that tells its model apart."""
    runs = {path.resolve(): (path, Run.open(path)) for path in paths}
    runs_by_folder_name = Counter(place.name for place in runs)
    runs_by_model = Counter(model.label for _, run in runs.values() for model in run.config.models)
    models = []
    for place, (path, run) in runs.items():
        run_name = place.name if runs_by_folder_name[place.name] == 1 else path
        for pair in run.pairs:
            label = pair.model.label
            name = label if runs_by_model[label] == 1 else f"{label}@{run_name}"
            series = (
                f"{pair.model.series}@{run_name}"
                if pair.model.series and len(runs) > 1
                else pair.model.series
            )
            models.append(ComparedModel(name, PairState(run, pair), series))
    return models


def _named(models: Sequence[ComparedModel], name: str, option: str) -> str:
    """Return the model that an option means. A bare name that several runs have means the first run's."""
    names = dict.fromkeys(model.name for model in models)
    meant = [name] if name in names else [m.name for m in models if m.pair_state.pair.model.label == name]
    if not meant:
        raise InputError(f"{option}: no run has a model '{name}'. {did_you_mean(name, names)}")
    return meant[0]


def model_mixes(
    models: Sequence[ComparedModel], mixes: Sequence[Sequence[str]], paired: Sequence[tuple[Side, Side]]
) -> tuple[list[MixMatch], list[str]]:
    """Set each mix of models against the reference, on each data set of `paired` that all of them have.

    Also explain what is left out.
    """
    references = {reference.pool.dataset: reference for _, reference in paired}
    sides = {(side.pool.model, side.pool.dataset): side for pair in paired for side in pair}
    found, gaps = [], []
    for given in mixes:
        names = list(dict.fromkeys(_named(models, name, "--mix") for name in given))
        if len(names) < 2:
            raise InputError(f"--mix {','.join(given)}: a mix needs two models or more, as in --mix A,B.")
        for dataset, reference in references.items():
            members = [sides[name, dataset] for name in names if (name, dataset) in sides]
            if len(members) == len(names) and (match := MixMatch.of(members, reference)).comparisons:
                found.append(match)
            else:
                gaps.append(
                    f"The mix of {listed(names)} on {dataset} is left out: no question has unbiased traces "
                    "of all of them and of the reference."
                )
    return found, gaps


def pairings(
    models: Sequence[ComparedModel], reference: str, datasets: Collection[str]
) -> tuple[list[tuple[Side, Side]], list[str]]:
    """Match each model with the reference on each data set that both have, and explain what is left out."""
    for dataset in datasets:
        if dataset not in (known := dict.fromkeys(model.dataset for model in models)):
            raise InputError(f"--dataset: no run has a data set '{dataset}'. {did_you_mean(dataset, known)}")
    reference = _named(models, reference, "--reference")
    if all(model.name == reference for model in models):
        raise InputError(f"{reference} is the only model here. Give one more run to compare it with.")
    chosen = [model for model in models if not datasets or model.dataset in datasets]
    references = {model.dataset: model for model in chosen if model.name == reference}
    others = [model for model in chosen if model.name != reference]
    shared = [(model, references[model.dataset]) for model in others if model.dataset in references]
    if not shared:
        raise InputError(
            f"{reference} has the data sets [{listed(list(references))}], and the other models "
            f"[{listed(sorted({model.dataset for model in others}))}]. Only data sets of one name are "
            "compared."
        )
    for pair in shared:
        _check_questions(*pair)
    waiting = [
        model
        for model in chosen
        if any(model in pair for pair in shared) and not model.pair_state.has_rows(Stage.AGGREGATE)
    ]
    gaps = [
        f"{r.name} on {r.dataset} has no results. See `tsbatch status {r.pair_state.run.path}`."
        for r in waiting
    ]
    ready = [pair for pair in shared if not any(model in waiting for model in pair)]
    if not ready:
        raise WorkError("\n".join(gaps))
    sides = {model: model.side() for model in dict.fromkeys(model for pair in ready for model in pair)}
    gaps += [
        f"{r.name} on {r.dataset} is left out: {reference} lacks it."
        for r in others
        if r.dataset not in references
    ]
    return [(sides[model], sides[other]) for model, other in ready], gaps


def _check_questions(model: ComparedModel, reference: ComparedModel) -> None:
    if model.pair_state.run is reference.pair_state.run:
        return
    ours, theirs = model.questions(), reference.questions()
    runs = f"{model.pair_state.run.path} and {reference.pair_state.run.path}"
    if not ours.keys() & theirs.keys():
        raise InputError(f"{runs} share no question id in {model.dataset}. Give both the same question file.")
    if differing := [name for name, question in ours.items() if theirs.get(name, question) != question]:
        what = "text" if ours[differing[0]][0] != theirs[differing[0]][0] else "gold answer"
        raise InputError(
            f"{runs} have different questions under one id in {model.dataset}: {listed(differing, 5)} (the "
            f"{what} of {differing[0]} differs). They cannot be paired. Use the same question file in both, "
            "or leave these ids out with the data set's `exclude`."
        )
