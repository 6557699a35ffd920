"""The score stage gives each stored trace its score from each of the config's scorers, once."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b
from itertools import islice

import numpy as np

from tsbatch.control import Control, Interrupted, Setup
from tsbatch.errors import WorkError
from tsbatch.region import span_of
from tsbatch.scorers import load_scorer
from tsbatch.scorers.base import BadScore, ShownReply
from tsbatch.stages.grading import questions_to_grade
from tsbatch.state.items import sampled_pair
from tsbatch.state.pair import PairState
from tsbatch.state.run import RunState, WorkItem
from tsbatch.state.score_columns import ScorerColumn
from tsbatch.state.score_items import shares
from tsbatch.store.files import DamagedFile, remove_abandoned
from tsbatch.store.samples import Sample, read_samples
from tsbatch.store.samples.names import SampleFile
from tsbatch.store.scores import ROW, ScoreFile, identities, is_too_long, look_up, merged
from tsbatch.tasks import Question
from tsbatch.thinking import without_thinking

_TRACES_AT_ONCE = 2048
_loaded_scorer = lru_cache(maxsize=1)(load_scorer)
"""The local runner does a scorer's work items in a row, and so loads it once."""


def score(run_state: RunState, item: WorkItem, setup: Setup) -> None:
    """Score one work item's sample files. Raises Interrupted, with its scores saved, if asked to stop."""
    if item.scorer not in run_state.run.config.scorers:
        return
    pair_state = sampled_pair(run_state, item, setup)
    scoring = _Scoring(pair_state, item.scorer, setup.control)
    try:
        for file in shares(pair_state, item.scorer).get(item.name, ()):
            scoring.score_file(file)
    finally:
        own = [each.name for each in run_state.unfinished(item.stage) if each.scorer == item.scorer]
        if setup.control.is_ending or item.name not in own[:-1]:
            _loaded_scorer.cache_clear()  # so that the GPU is free for what comes next


class _Scoring:
    """This scores sample files of one pair with one scorer, one after another."""

    def __init__(self, pair_state: PairState, scorer: str, control: Control) -> None:
        self.pair_state, self.name, self.control = pair_state, scorer, control
        self.column = pair_state.scorers[scorer]
        self._earlier_rows = lru_cache(maxsize=1)(self._read_earlier_rows)
        self._questions_within = lru_cache(maxsize=1)(self._read_questions)

    def score_file(self, source: SampleFile) -> None:
        """Write a sample file's score file, and on the way parts, from which a retry goes on."""
        draft, samples = _Draft(self.column, source, self.control), read_samples([source], source.block)
        try:
            while batch := list(islice(samples, _TRACES_AT_ONCE)):
                for finished, are_new in self._fill(draft, batch):
                    draft.is_unsaved |= are_new
                    self.control.on_step(finished)
                    if self.control.is_ending:
                        raise Interrupted("Stopped on request; the scores so far are saved.")
                    if time.monotonic() - draft.saved_at > self.pair_state.run.config.part_seconds:
                        draft.save_part()
        except Exception:
            draft.save_part()
            raise
        draft.save_whole()

    def _fill(self, draft: "_Draft", samples: Sequence[Sample]) -> Iterator[tuple[int, bool]]:
        """Add the samples' scores to the draft. Yield how many each step did, and if they cost work."""
        rows, arm = draft.add(samples), draft.source.arm
        questions = self._questions_within(*span_of(draft.source.block.questions))
        replies = [self._reply(questions[sample.question], sample.reply) for sample in samples]
        rows["read"] = [_digest(reply) for reply in replies]
        is_known, earlier = look_up(self._earlier_rows(arm), rows["read"], "read")
        rows["score"][is_known], rows["tokens"][is_known] = earlier["score"], earlier["tokens"]
        alike = defaultdict(list)
        for place in np.flatnonzero(~is_known).tolist():
            if samples[place].text or samples[place].answer is None:  # else only its answer was imported
                alike[rows["read"][place]].append(place)
        groups = list(alike.values())
        yield len(samples) - sum(map(len, groups)), False
        if not groups:
            return
        started = time.monotonic()
        scorer = _loaded_scorer(self.column.scorer, self.column.version)
        draft.saved_at += time.monotonic() - started  # A forecast would multiply the time spent loading.
        try:
            for step in scorer.score([replies[group[0]] for group in groups]):
                for number, value, tokens in step:
                    rows["score"][groups[number]], rows["tokens"][groups[number]] = value, tokens
                yield sum(len(groups[each.number]) for each in step), bool(step)
        except BadScore as error:
            sample = samples[groups[error.number][0]]
            raise WorkError(
                f"The scorer '{self.name}' failed on question {questions[sample.question].id}, "
                f"T = {arm}, sample {sample.sample}: {error}. Mend it, then run `tsbatch score RUN`."
            ) from error

    def _reply(self, question: Question, text: str) -> ShownReply:
        if not self.column.scorer.with_thinking:
            text = without_thinking(text, *question.thinking)
        elif question.thinking.opened:
            text = f"{question.thinking.opened.start}\n{text}"
        return ShownReply(question.text, text, question.chat_before or ())

    def _read_questions(self, start: int, stop: int) -> dict[int, Question]:
        return dict(enumerate(questions_to_grade(self.pair_state, start, stop), start))

    def _read_earlier_rows(self, arm: str) -> np.ndarray:
        """Gather the scores in an arm's parts and outdated files, sorted by the digest of what was read."""
        pieces, limit = [], self.column.scorer.max_tokens or np.inf
        for file in self.column.spare:
            with suppress(DamagedFile):
                rows = file.read() if file.arm == arm else np.empty(0, ROW)
                pieces.append(rows[~is_too_long(rows) & (rows["tokens"] <= limit)])
        return merged(pieces, "read")


def _digest(reply: ShownReply) -> int:
    return int.from_bytes(blake2b(json.dumps(reply).encode(), digest_size=8).digest())


class _Draft:
    """A draft holds the rows of one score file while they are filled in."""

    def __init__(self, column: ScorerColumn, source: SampleFile, control: Control) -> None:
        self.column, self.source, self.control = column, source, control
        self.pieces: list[np.ndarray] = []
        self.is_unsaved, self.saved_at = False, time.monotonic()
        self._earlier = [file for file in column.files if file.stamp == source.stamp]
        self._milliseconds = max((file.milliseconds for file in self._earlier), default=0)
        self._part: ScoreFile | None = None

    def add(self, samples: Sequence[Sample]) -> np.ndarray:
        """Add a blank row for each sample, and return these rows."""
        rows = np.zeros(len(samples), ROW)
        rows["identity"] = identities([each.question for each in samples], [each.sample for each in samples])
        rows["score"] = rows["tokens"] = np.nan
        self.pieces.append(rows)
        return rows

    def save_part(self) -> None:
        if self.is_unsaved:
            rows = merged(self.pieces)
            self._part = self._save(rows[~np.isnan(rows["tokens"])], is_whole=False, replaced=[self._part])

    def save_whole(self) -> None:
        self._save(merged(self.pieces), is_whole=True, replaced=[self._part, *self._earlier])
        remove_abandoned(self.column.folder)

    def _save(self, rows: np.ndarray, is_whole: bool, replaced: Sequence[ScoreFile | None]) -> ScoreFile:
        column, source = self.column, self.source
        self._milliseconds += round(1000 * (time.monotonic() - self.saved_at))
        counts = column.source.raises, len(rows), self._milliseconds, int(is_too_long(rows).sum())
        file = ScoreFile(column.folder, source.stamp, column.basis, source.arm, *counts, is_whole)
        file.write(rows)
        for old in filter(None, set(replaced) - {file}):
            old.path.unlink(missing_ok=True)
        self.is_unsaved, self.saved_at = False, time.monotonic()
        self.control.saves += 1
        return file
