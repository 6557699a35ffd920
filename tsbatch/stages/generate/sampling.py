"""Draw the traces that some shards of one model lack."""

import socket
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime
from itertools import count, takewhile
from typing import Any

from tsbatch.config.pairs import model_spec
from tsbatch.control import Control, Interrupted
from tsbatch.engines import Completion, Engine, Prefix, Request
from tsbatch.engines.auto import engine_for
from tsbatch.errors import WorkError
from tsbatch.stages.generate.block_writer import BlockWriter, PairInputs
from tsbatch.stages.generate.feed import Assignment, Feed, PilotFeed
from tsbatch.stages.generate.grader import BackgroundGrader, EarlyGrader
from tsbatch.stages.generate.saver import Saver
from tsbatch.stages.generate.wave_feed import WaveFeed
from tsbatch.state.run import RunState
from tsbatch.state.shards import Shard
from tsbatch.store.files import DamagedFile
from tsbatch.store.run import Run
from tsbatch.store.samples import Identity

MAX_UNSAVED_CHARACTERS = 32 << 20
_FEWEST_CHARACTERS = 1 << 10
"""A shorter trace counts as this long, as it takes about as much memory, and time to save."""
_PASSES = 3
_WAIT_SECONDS = 0.2


class LoadedModel:
    """This keeps the last engine loaded for the next call of `generate`."""

    def __init__(self, gpus: int = 1) -> None:
        self.gpus = gpus
        self._engine: Engine | None = None
        self._loaded_for: Any = None

    def engine(self, all_inputs: Sequence[PairInputs]) -> Engine:
        run, model = all_inputs[0].pair_state.run, all_inputs[0].pair_state.pair.model
        spec = model_spec(model, run.manifest.models[model.label].pin)
        longest = max(inputs.longest for inputs in all_inputs)
        if self._engine is None or self._loaded_for != (model.engine, spec, longest):
            self.close()
            self._engine = engine_for(model.engine, spec, self.gpus)(spec, longest, self.gpus)
            self._loaded_for = (model.engine, spec, longest)
        return self._engine

    def close(self) -> None:
        engine, self._engine = self._engine, None
        if engine:
            engine.close()


def generate(
    run: Run,
    shards: Sequence[Shard],
    loaded: LoadedModel,
    control: Control,
    workers: int = 1,
    more: Callable[[], Sequence[Shard]] = tuple,
    grader: Callable[[Run, str, int], EarlyGrader] = BackgroundGrader,
) -> None:
    """Draw what the shards lack. They are of one model, and all arms of a question are sampled side by side.

    `workers` is the number of cores that grading may use, in waves and in a pilot. `more` is asked
    for further shards whenever the engine has room, until it gives none. Raises Interrupted, with the work
    saved, if `control` asks to stop.
    """
    taken = list(shards)

    def take_more() -> Sequence[Shard]:
        taken.extend(further := more())
        return further

    for passes_left in reversed(range(_PASSES)):
        run_state = RunState(run)
        try:
            with (
                closing(_feed_for(run, run_state.missing_of(shards[0]), control, workers, grader)) as feed,
                closing(Saver(control)) as saver,
            ):
                return _Sampling(run_state, feed, saver, take_more, control).run(list(taken), loaded)
        except DamagedFile:  # a part went bad, or another attempt joined it: look again
            if not passes_left:
                raise
    return None


def _feed_for(
    run: Run, shard: Shard, control: Control, cores: int, grader: Callable[[Run, str, int], EarlyGrader]
) -> Feed:
    workers = max(1, cores - 1)  # the engine needs a core too
    if shard.in_waves:
        return WaveFeed(control, grader(run, shard.model, workers))
    if shard.is_pilot:
        return PilotFeed(control, grader(run, shard.model, workers))
    return Feed(control)


def _assignments(run_state: RunState, shards: Sequence[Shard]) -> list[Assignment]:
    missing = [
        ((shard.model, dataset), shard.arm, region)
        for shard in map(run_state.missing_of, shards)
        for dataset, region in shard.regions.items()
    ]
    questions: dict[tuple[str, str], int] = defaultdict(int)
    for pair, _, region in missing:
        questions[pair] |= region.questions
    inputs = {pair: PairInputs(run_state.pairs[pair], mask) for pair, mask in questions.items()}
    return [Assignment(inputs[pair], arm, region) for pair, arm, region in missing]


def _checked(engine: Engine, step: Any) -> list[Completion]:
    """Return one step's traces, or raise WorkError if the engine yielded anything else."""
    is_list = isinstance(step, Iterable) and not isinstance(step, str)
    traces = list(step) if is_list else [step]
    strangers = [trace for trace in traces if not (is_list and isinstance(trace, Completion))]
    if strangers:
        found = f"{'a list with a' if is_list else 'a bare'} {type(strangers[0]).__name__}"
        raise WorkError(
            f"The engine {type(engine).__name__} yielded {found}. "
            "Its `sample` must yield a list of tsbatch.Completion after each step."
        )
    return traces


class _Sampling:
    """This feeds an engine its requests, and saves by the clock a snapshot of every trace, finished or not.

    A kill then discards only what came after a moment that did not depend on the traces, so long traces are
    no likelier to be drawn again than short ones.
    """

    def __init__(
        self,
        run_state: RunState,
        feed: Feed,
        saver: Saver,
        more: Callable[[], Sequence[Shard]],
        control: Control,
    ) -> None:
        self.run_state, self.feed, self.saver, self.control = run_state, feed, saver, control
        self.further_shards = takewhile(bool, iter(more, None))
        self.interval = run_state.run.config.part_seconds
        self.ready: deque[tuple[BlockWriter, Identity, Request]] = deque()
        self.keys = count()
        self.in_flight: dict[int, tuple[BlockWriter, Identity, Prefix]] = {}
        self.provenance: Callable[[], dict[str, Any]] = dict
        """Asked at each save, as an engine also reports how its sampling goes."""
        self.gpus = 1
        self.saved_at = self.charged_until = time.monotonic()
        self.unsaved_characters = 0

    def run(self, shards: Sequence[Shard], loaded: LoadedModel) -> None:
        self.feed.add(_assignments(self.run_state, shards))
        engine = None
        while not self.control.is_ending:
            if self._has_request():
                engine = engine or self._load(loaded, shards[0].model)
                if not self.control.is_ending:
                    self._sample(engine)
            elif self.feed.is_finished:
                break
            else:
                self._wait_for_verdicts()
        self._save({})
        self.saver.finish()
        if not self.feed.is_finished:
            raise Interrupted("Stopped on request; the traces so far are saved.")

    def _load(self, loaded: LoadedModel, model: str) -> Engine:
        self.control.on_step(0)
        engine = loaded.engine([PairInputs(state, 0) for state in self.run_state.of_model(model).values()])
        whereabouts = _whereabouts(self.control.job_id)
        self.provenance, self.gpus = lambda: engine.provenance() | whereabouts, loaded.gpus
        self.saved_at = self.charged_until = time.monotonic()
        return engine

    def _has_request(self) -> bool:
        """Get a request ready: first what is surely needed, then further shards, and last what may be."""
        while not self.ready:
            draw = self.feed.next_draw()
            if not draw and (shards := next(self.further_shards, None)):
                self.feed.add(_assignments(self.run_state, shards))
            elif draw := draw or self.feed.draw_ahead():
                requests = draw.writer.requests(draw.question, draw.samples, self.keys)
                self.ready.extend((draw.writer, *request) for request in requests)
            else:
                return False
        return True

    def __iter__(self) -> Iterator[Request]:
        return self

    def __next__(self) -> Request:
        """Give the engine a request. If there is none now, there may be one after its next step."""
        if self.control.is_ending or not self._has_request():
            raise StopIteration
        writer, identity, request = self.ready.popleft()
        self.in_flight[request.key] = writer, identity, request.prefix
        return request

    def _sample(self, engine: Engine) -> None:
        """Run the engine until it has nothing left to do that is needed, or we are asked to stop."""
        with closing(engine.sample(self)) as steps:  # type: ignore[type-var]
            for traces in self._salvaging(engine, steps):
                self._collect(_checked(engine, traces))
                is_last = self.control.stop or (self.control.wind_down and engine.continues)
                if is_last or self._is_due() or self.unsaved_characters > MAX_UNSAVED_CHARACTERS:
                    self._save(self._snapshot(engine))
                if is_last:
                    return
                if self.in_flight and self.feed.is_finished:  # these were drawn ahead, in vain
                    self.in_flight.clear()
                    self.ready.clear()
                    return
        if (self.in_flight or self.ready) and not self.control.is_ending:
            raise WorkError(
                f"The engine ended without returning {len(self.in_flight) + len(self.ready)} of its traces."
            )

    def _wait_for_verdicts(self) -> None:
        if self._is_due() or any(writer.is_complete for writer in self.feed.writers):
            self._save({})
        self.feed.update(_WAIT_SECONDS)
        self.saver.check()
        self.control.on_step(0)

    def _is_due(self) -> bool:
        return time.monotonic() - self.saved_at >= self.interval

    def _salvaging(self, engine: Engine, steps: Iterator[list[Completion]]) -> Iterator[list[Completion]]:
        try:
            yield from steps
        except Exception:
            # A failed engine's prefixes are lost, so the last snapshot is the unbiased place to go on from.
            # One that never had prefixes gains nothing by going back.
            if not engine.continues:
                with suppress(WorkError):
                    self._save(self._snapshot(engine))
            raise

    def _collect(self, traces: list[Completion]) -> None:
        for trace in traces:
            writer, identity, _ = self.in_flight.pop(trace.key)
            self.feed.collect(writer, identity, writer.add(identity, trace).reply)
            self.unsaved_characters += max(len(trace.text), _FEWEST_CHARACTERS)
        self.control.on_step(len(traces))
        self.feed.update()
        self.saver.check()

    def _snapshot(self, engine: Engine) -> dict[BlockWriter, dict[Identity, Prefix]]:
        prefixes = engine.unfinished()
        unfinished: dict[BlockWriter, dict[Identity, Prefix]] = defaultdict(dict)
        for key, (writer, identity, saved) in self.in_flight.items():
            prefix = prefixes.get(key, saved)
            if not engine.continues or len(prefix.token_ids) > len(saved.token_ids):
                unfinished[writer][identity] = prefix
                self.in_flight[key] = writer, identity, prefix
        return unfinished

    def _save(self, unfinished: dict[BlockWriter, dict[Identity, Prefix]]) -> None:
        """Begin to write all that is finished by now, with these prefixes, once the last save is on disk."""
        self.saver.finish()
        self._charge_time()
        provenance = self.provenance()
        # Parts first: they are quick, and a kill may be seconds away.
        for writer in sorted(self.feed.writers, key=lambda writer: writer.is_complete):
            prefixes = unfinished.get(writer, {})
            is_new = writer.is_complete or bool(writer.rows)
            if is_new or prefixes:
                is_new = is_new or any(len(prefix.token_ids) for prefix in prefixes.values())
                self.saver.start(writer.take_unsaved(provenance, prefixes), is_new)
        self.feed.writers = [writer for writer in self.feed.writers if not writer.is_complete]
        self.saved_at, self.unsaved_characters = time.monotonic(), 0

    def _charge_time(self) -> None:
        """Share out the time since the last charge by the tokens that were finished in it."""
        tokens = [sum(row.tokens or 1 for row in writer.rows) for writer in self.feed.writers]
        if total := sum(tokens):
            now = time.monotonic()
            for writer, share in zip(self.feed.writers, tokens, strict=True):
                writer.milliseconds += (now - self.charged_until) * 1000 * self.gpus * share / total
            self.charged_until = now


def _whereabouts(job_id: str | None) -> dict[str, Any]:
    return {
        "job_id": job_id,
        "host": socket.gethostname(),
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
    }
