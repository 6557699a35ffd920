"""Makes a run from a config. It does all that needs a network, and checks all that it can."""

import secrets
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import ceil
from pathlib import Path
from typing import Any

from tsbatch.config.load import blaming
from tsbatch.config.pairs import Pair, built_in, make_task, model_spec
from tsbatch.config.schema import Config, DatasetConfig, ModelConfig
from tsbatch.config.yaml_document import Document
from tsbatch.engines import Chat, ModelSpec, Prompt
from tsbatch.errors import InputError
from tsbatch.formats.findings import gathered, reading_on
from tsbatch.formats.scratch import ScratchList
from tsbatch.names import slug
from tsbatch.region import Block, Region
from tsbatch.scorers import pin_scorers
from tsbatch.stages.prepare.fixed_settings import (
    WEIGHT_KEYS,
    fixed_settings_of,
    merged_settings,
)
from tsbatch.stages.prepare.prefills import prefills_of
from tsbatch.stages.prepare.question_checks import check_boxes_are_asked_for
from tsbatch.stages.prepare.questions import (
    held_questions,
    load_questions,
    numbered,
    pin_of,
)
from tsbatch.stages.prepare.raising import is_raised, obstacle_to_raising
from tsbatch.stages.prepare.weights import (
    is_finished_and_deleted,
    pin_weights,
    with_deleted_folders,
    without_growing_the_deleted,
)
from tsbatch.state.graded import verdict_files
from tsbatch.state.pair import PairState
from tsbatch.state.shards import traces_per_shard
from tsbatch.store.files import listing
from tsbatch.store.manifest import DatasetRecord, Drawing, Manifest, ModelRecord
from tsbatch.store.questions import (
    LostQuestions,
    longest_prompt,
    stream_prompts,
    write_prompts,
    write_questions,
)
from tsbatch.store.run import Run, check_new_folder
from tsbatch.store.upgrades import relaunched
from tsbatch.tasks import Question
from tsbatch.text import listed

_TEMPLATE_TOKENS = 1024
"""More than any chat template adds to its messages."""
UNKNOWN_CONTEXT = 32768
MAX_SHARDS = 100_000
"""Every command lists the shards, and each loads the model once."""
_PROMPTS_AT_ONCE = 2000
_MOST_PROMPTS_IN_MEMORY = 20_000


@dataclass
class Prepared:
    """This is a run as it will be. Nothing is written before `commit`, so a refusal changes nothing."""

    run: Run
    before: Run | None
    questions: dict[str, Sequence[Question]] = field(default_factory=dict)
    prompts: dict[Pair, Sequence[Prompt]] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    """What the user should know of single models."""

    def is_current(self) -> bool:
        """Say whether the run is still as this launch found it. Another launch may have changed it."""
        now = Run.open(self.run.path).manifest if Run.exists(self.run.path) else None
        return now == (self.before and self.before.manifest)

    def notes(self) -> Iterator[str]:
        """Say what the results will no longer have, which is easy to miss after an earlier --set."""
        yield from self.remarks
        if self.before is None:
            return
        yield from _unequal_limits(self.run)
        now = _asked(self.run)
        dropped = {key: region - now.get(key, Region()) for key, region in _asked(self.before).items()}
        if traces := sum(region.traces for region in dropped.values()):
            models = list(dict.fromkeys(key[0] for key, region in dropped.items() if region))
            yield (
                f"This config leaves out {traces:,} traces that the last launch asked for, of "
                f"{listed(models, 5)}. "
                "Any that were drawn stay on disk, and come back into the results if you ask for them again."
            )
        if self.before.manifest.voting:
            yield "Voting goes back from the options of the last `tsbatch vote` to the config's."

    def commit(self) -> Run:
        """Write the config, the questions and the prompts, all of them or none."""
        with self.run.saving() as draft:
            for name, questions in self.questions.items():
                write_questions(self.run, name, questions, draft)
            for pair, prompts in self.prompts.items():
                write_prompts(self.run, pair, prompts, draft)
        return self.run


def _unequal_limits(run: Run) -> Iterator[str]:
    """Name the deleted checkpoints that stay at another `max_tokens` than the rest of their series."""
    has_weights = {pair: run.manifest.models[pair.model.label].has_weights for pair in run.pairs}
    limits = {(p.model.series, p.dataset.label): p.settings.max_tokens for p in run.pairs if has_weights[p]}
    for pair in run.pairs:
        own = pair.settings.max_tokens
        others = limits.get((pair.model.series, pair.dataset.label), own)
        if pair.model.series and not has_weights[pair] and others != own:
            yield (
                f"{pair} stays at max_tokens {own}, as its folder is gone, and the other checkpoints have "
                f"{others}. To compare them at one limit, set analysis.max_tokens to the lower one."
            )


def _asked(run: Run) -> dict[tuple[str, str, str], Region]:
    return {
        (pair.model.label, pair.dataset.label, arm): Region.of(
            [Block(0, count, run.manifest.datasets[pair.dataset.label].questions)]
        )
        for pair in run.pairs
        for arm, count in pair.counts.items()
    }


def prepare(
    config: Config,
    document: Document,
    path: Path,
    time_limit: Callable[[str], float],
    busy: bool = False,
    dry: bool = False,
) -> Prepared:
    """Resolve `config` for the run at `path`, new or old.

    `time_limit` gives a model's seconds for one generate task. `busy` says that jobs of the run are in the
    queue, so that samples may be on their way. A `dry` result has fetched nothing and cannot be committed.
    """
    before = Run.open(path) if Run.exists(path) else None
    if before is None:
        check_new_folder(path)
        manifest = Manifest(id=secrets.token_hex(4), config=config)
    elif before.manifest.imported:
        raise InputError(f"{path} holds imported samples, which nothing can add to. Use a new --run-dir.")
    else:
        manifest = relaunched(before.manifest, with_deleted_folders(config, before.config))
        config = manifest.config = without_growing_the_deleted(manifest.config, before.config)
    preparation = _Preparation(Prepared(Run(path.absolute(), manifest), before), document, busy, dry)
    with gathered():
        for number, dataset in enumerate(config.datasets):
            with reading_on(), blaming(document, ("datasets", number)):
                preparation.add_dataset(dataset)
    for model in config.models:
        preparation.add_model(model, time_limit(model.label))
    with blaming(document, ("scorers",)):
        manifest.scorers = pin_scorers(config, manifest.scorers, fetch=not dry)
    _check_shard_count(preparation.prepared.run, document)
    return preparation.prepared


def _check_shard_count(run: Run, document: Document) -> None:
    """Refuse a config that is cut into too many shards, without listing them."""
    fewest = 0
    for model in run.config.models:
        pairs = [pair for pair in run.pairs if pair.model is model]
        questions = sum(run.manifest.datasets[pair.dataset.label].questions.bit_count() for pair in pairs)
        traces = pairs[0].settings.shard_traces or run.manifest.models[model.label].shard_traces
        samples = pairs[0].settings.shard_samples
        for count in pairs[0].counts.values():
            if samples:
                fewest += ceil(count / samples) * ceil(questions / max(1, traces // min(samples, count)))
            else:
                fewest += ceil(questions * count / traces)
        if fewest > MAX_SHARDS:
            raise document.error(
                pairs[0].key_of("shard_samples" if samples else "shard_traces"),
                f"this config needs at least {fewest:,} shards of up to {traces:,} traces, and the limit is "
                f"{MAX_SHARDS:,}. Raise {'shard_samples and ' if samples else ''}shard_traces, whose default "
                "follows the profile's time limit, or ask for fewer samples.",
            )


class _Preparation:
    """This adds a config's data sets and models to a prepared run, one by one."""

    def __init__(self, prepared: Prepared, document: Document, busy: bool, dry: bool) -> None:
        self.prepared, self.document, self.busy, self.dry = prepared, document, busy, dry
        self.run, self.manifest = prepared.run, prepared.run.manifest

    def _has_samples(self, model: str = "", dataset: str = "") -> bool:
        """Say whether traces of this model or data set exist or are on their way. Absent ones count too."""
        pairs = f"{slug(model) if model else '*'}/{slug(dataset) if dataset else '*'}"
        if self.busy or any(listing(folder) for folder in self.run.path.glob(f"samples/{pairs}/T*")):
            return True
        folders = self.run.path.glob(f"verdicts/{pairs}")
        return any(file.contents.counts.any() for folder in folders for file in verdict_files(folder, False))

    def add_dataset(self, dataset: DatasetConfig) -> None:
        name, known = dataset.label, built_in(dataset)
        if self.dry and known and not dataset.path:
            count = min(known.count - len(dataset.exclude), dataset.limit or known.count)
            per_slice = make_task(dataset).traces_per_slice
            if name not in self.manifest.datasets or self.manifest.datasets[name].count < count:
                self.manifest.datasets[name] = DatasetRecord(count=count, traces_per_slice=per_slice)
            return
        is_held = name in self.manifest.datasets and self._has_samples(dataset=name)
        held = held_questions(self.prepared.before, dataset) if self.prepared.before and is_held else []
        if not is_held:
            for record in self.manifest.models.values():
                record.fixed_settings.pop(name, None)
                record.earlier_limits.pop(name, None)
        pin = pin_of(dataset, self.manifest.datasets.get(name))
        questions, of_dataset = numbered(dataset, load_questions(dataset, pin, is_new=not is_held), held)
        self.manifest.datasets[name] = of_dataset.model_copy(update={"hub": pin})
        self.prepared.questions[name] = questions
        for pair in self.run.pairs:
            if pair.dataset is dataset:
                check_boxes_are_asked_for(pair, questions)

    def add_model(self, model: ModelConfig, time_limit: float) -> None:
        pairs = [pair for pair in self.run.pairs if pair.model is model]
        old = self.manifest.models.get(model.label) if self._has_samples(model=model.label) else None
        fixed = dict(old.fixed_settings) if old else {}
        sampled = {name for name in fixed if self._has_samples(model.label, name)}
        earlier_limits = {
            name: old.earlier_limits[name] for name in sampled if old and name in old.earlier_limits
        }
        for pair in pairs:
            name = pair.dataset.label
            settings = self._fixed_settings(pair, fixed, sampled)
            if name in sampled and is_raised(pair, fixed[name]):
                self._check_raise(pair, fixed[name]["max_tokens"])
                earlier_limits[name] = [*earlier_limits.get(name, ()), fixed[name]["max_tokens"]]
            fixed[name] = settings
        key = ("models", self.run.config.models.index(model))
        is_finished = (
            old is not None
            and earlier_limits == old.earlier_limits
            and all(PairState(self.run, pair).is_sampled for pair in pairs)
        )
        if old and earlier_limits == old.earlier_limits and is_finished_and_deleted(self.run, model):
            is_finished = True
        with blaming(self.document, key):
            found = pin_weights(model, old, is_finished, download=not self.dry)
        pin = found or self.manifest.models[model.label].pin
        context, longest_prompts = model.context_length or pin.context_length, {}
        prefill_tokens = dict(old.prefill_tokens) if old else {}
        for pair in pairs:
            with blaming(self.document, key):
                spec, arms = model_spec(model, pin), [pair.arm(label) for label in pair.counts]
                prompts = self._prompts(pair, spec, context, pair.dataset.label in sampled)
                if not (self.dry or is_finished):
                    model.engine_class.check_prompts(spec, arms, prompts)
            prefills = prefills_of(pair, spec, prompts, prefill_tokens, self.document)
            prefill_tokens |= prefills
            added = max(map(len, prefills.values()), default=0)
            longest_prompts[pair.dataset.label] = self._check_length(pair, prompts, added, context)
        limits = [pair.settings.max_tokens for pair in pairs]
        longest = max((context or UNKNOWN_CONTEXT) if limit == "auto" else limit for limit in limits)
        self.manifest.models[model.label] = ModelRecord(
            shard_traces=old.shard_traces if old else traces_per_shard(time_limit, longest / 2),
            revisions=dict(pin.revisions),
            context_length=pin.context_length,
            fixed_settings=fixed,
            earlier_limits=earlier_limits,
            earlier_exits=self._earlier_exits(model.label, sampled),
            longest_prompts=longest_prompts,
            prefill_tokens=prefill_tokens,
            has_weights=found is not None,
        )

    def _earlier_exits(self, model: str, sampled: set[str]) -> dict[str, list[Drawing]]:
        """List, for each data set that has samples, the rules of early exit that may have drawn them."""
        if not (before := self.prepared.before) or not sampled:
            return {}
        exits = {name: before.manifest.models[model].earlier_exits.get(name, []) for name in sorted(sampled)}
        for pair in before.pairs if before.config.early_exit else ():
            if pair.model.label == model and pair.dataset.label in sampled:
                last = Drawing.by_rule(before.config.stopping, max(pair.counts.values()))
                exits[pair.dataset.label] = list(dict.fromkeys([*exits[pair.dataset.label], last]))
        return {name: rules for name, rules in exits.items() if rules}

    def _check_raise(self, pair: Pair, old_limit: int) -> None:
        """Raise InputError unless the pair's traces can go on to its new, higher `max_tokens`."""
        assert self.prepared.before
        if obstacle := obstacle_to_raising(pair, self.prepared.before, self.busy):
            message = f"max_tokens of {pair} cannot be raised from {old_limit}: {obstacle}"
            raise self.document.error(pair.key_of("max_tokens"), message)
        self.prepared.remarks.append(
            f"max_tokens of {pair} goes from {old_limit} to {pair.settings.max_tokens}. Its truncated "
            "traces are continued, and the others are kept."
        )

    def _fixed_settings(self, pair: Pair, fixed: dict[str, dict], sampled: set[str]) -> dict:
        holding = f"{pair.model.label} in {self.run.path} was"
        if pair.dataset.label in sampled:
            return merged_settings(pair, fixed[pair.dataset.label], self.document, holding)
        for name in sorted(sampled):  # one name stands for one model on every data set
            same_weights = {key: fixed[name][key] for key in WEIGHT_KEYS}
            merged_settings(pair, same_weights | {"schedules": {}}, self.document, holding)
        return fixed_settings_of(pair)

    def _prompts(
        self, pair: Pair, spec: ModelSpec, context: int | None, is_sampled: bool
    ) -> Sequence[Prompt]:
        questions = self.prepared.questions.get(pair.dataset.label, [])
        # Old prompts are kept, not made again: some templates write today's date.
        prompts = self._held_prompts(pair, questions) if is_sampled else _no_prompts(questions)
        new = range(len(prompts), len(questions))
        chats = (pair.chat(questions[number]) for number in new)
        if self.dry and (not new or _surely_fit(chats, pair.settings.max_tokens, context, spec)):
            return prompts
        for start in new[::_PROMPTS_AT_ONCE]:
            some = list(map(pair.chat, questions[start : start + _PROMPTS_AT_ONCE]))
            prompts.extend(map(_compact, pair.model.engine_class.render(spec, some)))
        self.prepared.prompts[pair] = prompts
        return prompts

    def _held_prompts(self, pair: Pair, questions: Sequence[Question]) -> Any:
        """Return the prompts that the run has, or none if they are lost or belong to other questions."""
        assert self.prepared.before
        prompts, in_order = _no_prompts(questions), iter(questions)
        try:
            for prompt in stream_prompts(self.prepared.before, pair):
                question = next(in_order, None)
                # Format 1 has no checksum that would tell.
                if question and prompt.chat and question.text not in prompt.last_message:
                    return _no_prompts(questions)
                prompts.append(_compact(prompt))
        except LostQuestions:
            return _no_prompts(questions)
        return prompts

    def _check_length(self, pair: Pair, prompts: Sequence[Prompt], added: int, context: int | None) -> int:
        """Return the tokens of the longest prompt, with those `added` by a prefill.

        Raises InputError if its trace has too little room.
        """
        limit, place = pair.settings.max_tokens, pair.key_of("max_tokens")
        if limit == "auto" and not self.dry and not (context and prompts[0].token_ids):
            raise self.document.error(
                place,
                f"max_tokens is auto, but the room that {pair.model.label} leaves is unknown. Give a number.",
            )
        length, number = longest_prompt(prompts, self.manifest.datasets[pair.dataset.label].questions)
        length += added
        if context is None or length + (1 if limit == "auto" else limit) <= context:
            return length
        questions = self.prepared.questions.get(pair.dataset.label)
        prompt = (
            f"the {length}-token prompt of question '{questions[number].id}'"
            if length and questions
            else "a prompt"
        )
        fix = f"Set max_tokens to auto or to at most {context - length}"
        raise self.document.error(
            place,
            f"max_tokens is {limit}; with {prompt} of {pair.dataset.label} that exceeds the {context}-token "
            f"context of {pair.model.label}. {fix if length < context else 'Exclude the question'}.",
        )


def _no_prompts(questions: Sequence[Question]) -> Any:
    """Return an empty list for the prompts of these questions. It lies on disk if they are many."""
    return [] if len(questions) <= _MOST_PROMPTS_IN_MEMORY else ScratchList[Prompt]()


def _compact(prompt: Prompt) -> Prompt:
    """Hold a prompt's tokens in four bytes each. In a list they take up to forty."""
    return replace(prompt, token_ids=array("i", prompt.token_ids))


def _surely_fit(chats: Iterable[Chat], limit: int | str, context: int | None, spec: ModelSpec) -> bool:
    """Say whether a dry run can skip loading the tokenizer. No text has more tokens than bytes."""
    if context is None or not (spec.pin and spec.pin.revisions):
        return True
    longest = max(sum(len(message["content"].encode()) for message in chat) for chat in chats)
    return longest + _TEMPLATE_TOKENS + (limit if isinstance(limit, int) else 1) <= context
