"""The host's side of the sampling loop: start traces, let the device step them, and collect those that end.

Every few steps the host looks in, with arrays over all rows. It handles a single trace only when that starts,
halts or is evicted. What can wait, such as decoding text, is done after the next steps have been started.
"""

import itertools
from collections import deque
from collections.abc import Iterator

import numpy as np

from tsbatch.engines.base import Completion
from tsbatch.engines.local.draft import Draft
from tsbatch.engines.torch.admission import Admission
from tsbatch.engines.torch.attention import PAGE
from tsbatch.engines.torch.pace import FEWEST_STEPS, Pace
from tsbatch.engines.torch.pages import CachedPrompt, Pages, pages_for, table_of
from tsbatch.engines.torch.penalties import penalties_of, write_histories
from tsbatch.engines.torch.reading import Reading, context_of, read
from tsbatch.engines.torch.runner import StepRunner
from tsbatch.engines.torch.step import ROW, Shape

_READ_STEPS_A_LOOK = 16
"""After reading for so many steps the host starts no more traces for now, lest it seem to hang."""


class Batch:
    """A batch draws the traces of one call of `sample`."""

    def __init__(self, runner: StepRunner, pace: Pace, admission: Admission, source: Iterator[Draft]) -> None:
        self._runner, self._stepper, self._pace, self._admission = runner, runner.stepper, pace, admission
        self._source, self._most_rows = source, runner.stepper.largest.rows
        self._pages = Pages(self._stepper.pages)
        self._rows = np.zeros(0, ROW)
        # A trace in flight has a seat, at which these hold its draft and its pages.
        self._drafts: dict[int, Draft] = {}
        self._own_pages = np.zeros((self._most_rows, self._stepper.pages_a_row), np.int32)
        self._free_seats = list(range(self._most_rows))
        self._waiting: deque[Draft] = deque()
        """Evicted traces come first, and then the next requests."""
        self._unread: dict[int, int] = {}
        """By seat, the length at which a draft has inserted tokens that the cache lacks."""
        self._bits: dict[tuple[str, ...], int] = {}
        self._stepper.watched.zero_()
        self.tokens = self.row_steps = 0
        """The tokens that were drawn, and the steps that their rows took for them."""

    def steps(self) -> Iterator[list[Completion]]:
        """After each look, yield the traces that have ended. The device works on meanwhile."""
        ended: list[tuple[Draft, np.ndarray]] = []
        whole: list[Draft] = []
        while True:
            whole += self._ask(0)
            shapes = self._prepare()
            wait = self._runner.start(shapes)
            for draft, drawn in ended:
                draft.take(drawn)
            if ended or whole or shapes:
                yield [draft.trace() for draft in (*whole, *(draft for draft, _ in ended))]
            # The caller may have more to ask for, now that it has seen these.
            # We take a few for the rows that will soon be free, while the device is busy.
            ended, whole = [], self._ask(self._most_rows // 8)
            if shapes:
                ended = self._look(shapes, wait())
            elif not (self._waiting or whole):
                return

    def drafts(self) -> list[Draft]:
        """Return the drafts that have tokens, as they were at the last look."""
        self._catch_up(self._rows)
        return [draft for draft in (*self._drafts.values(), *self._waiting) if draft.token_ids]

    def _ask(self, ahead: int) -> list[Draft]:
        """Take requests for the free rows, and `ahead` more. Return any whose prefix is a whole trace."""
        room = len(self._free_seats) + ahead - len(self._waiting)
        drafts = list(itertools.islice(self._source, max(0, room)))
        self._waiting.extend(draft for draft in drafts if not draft.finish_reason)
        return [draft for draft in drafts if draft.finish_reason]

    def _prepare(self) -> list[Shape]:
        """Start what can start, give each row the pages for its next steps, and write the rows."""
        self._admit()
        if not len(self._rows):
            return []
        shapes = self._pace.plan(len(self._rows))
        # A row can have more guesses than the average, and waits for the next look if it outruns its pages.
        a_step = min(1 + shapes[0].guesses, 2 * shapes[0].tokens // len(self._rows))
        # Where pages are scarce, it is better to look in sooner than to evict.
        shapes = shapes[-max(FEWEST_STEPS, self._pages.available * PAGE // (a_step * len(self._rows))) :]
        self._grow(len(shapes) * a_step + shapes[-1].guesses)
        self._read_inserted()
        rows = self._rows
        rows["until"], rows["steps"] = np.minimum(rows["turn"], rows["pages"] * PAGE), 0
        numbers, first_rows = np.unique(rows["prompt"], return_index=True)
        prompt_pages = table_of([self._pages.in_use[number].pages for number in numbers.tolist()])
        self._stepper.write(
            rows, self._own_pages[rows["seat"], : rows["pages"].max()], first_rows, prompt_pages
        )
        return shapes

    def _look(self, shapes: list[Shape], seconds: float) -> list[tuple[Draft, np.ndarray]]:
        """Read the rows back. Return the drafts that have ended, each with the tokens that it lacks."""
        before, rows = self._rows["length"].sum(), self._stepper.read_rows(len(self._rows))
        self._rows = rows
        self.tokens += int(rows["length"].sum() - before)
        self.row_steps += int(rows["steps"].sum())
        (halted,) = np.nonzero((rows["halted"] > 0) | (rows["length"] >= rows["turn"]))
        self._pace.observe(shapes, seconds, rows["steps"], len(halted))
        ended, is_over = [], np.zeros(len(rows), bool)
        for index, draft, drawn in zip(halted.tolist(), *self._news(rows[halted]), strict=True):
            if not draft.must_end_with(drawn):
                draft.take(drawn)
                drawn = drawn[:0]
                if not draft.finish_reason:
                    rows["halted"][index], rows["turn"][index] = 0, draft.next_step
                    rows["rule"][index], rows["watch"][index] = draft.rule, self._watch(draft)
                    if len(draft.token_ids) > rows["length"][index]:
                        self._unread[int(rows["seat"][index])] = int(rows["length"][index])
                        rows["length"][index] = len(draft.token_ids)
                    continue
            ended.append((draft, drawn))
            is_over[index] = True
        self._admission.record(rows["length"][is_over].tolist())
        self._remove(is_over)
        return ended

    def _read_inserted(self) -> None:
        """Read the endings that thinking budgets have put in. An evicted trace is read whole, later."""
        if not self._unread:
            return
        rows, readings, unread, self._unread = self._rows, [], self._unread, {}
        (indices,) = np.nonzero(np.isin(rows["seat"], list(unread)))
        for index, seat in zip(indices.tolist(), rows["seat"][indices].tolist(), strict=True):
            prompt, tokens = self._pages.in_use[int(rows["prompt"][index])], self._drafts[seat].token_ids
            rows["context"][index], rows["kin"][index] = context_of(prompt, tokens), 0
            readings.append(
                Reading(prompt, self._own_pages[seat, : rows["pages"][index]], tokens, unread[seat])
            )
        read(self._runner, readings)
        self._write_histories(rows["seat"][indices].tolist())

    def _write_histories(self, seats: list[int]) -> None:
        """Tell the device which tokens these traces and their prompts hold, if they have a penalty."""
        if seats := [seat for seat in seats if self._drafts[seat].request.has_penalty]:
            if self._stepper.histories is None:
                self._runner.allow_penalties()
            assert self._stepper.histories is not None
            write_histories(self._stepper.histories, seats, [self._drafts[seat] for seat in seats])

    def _news(self, rows: np.ndarray) -> tuple[list[Draft], list[np.ndarray]]:
        """Return the rows' drafts, and for each the tokens and signals that it does not have yet."""
        drafts = [self._drafts[seat] for seat in rows["seat"].tolist()]
        if not drafts:
            return [], []
        counts = rows["length"] - [len(draft.token_ids) for draft in drafts]
        ends = counts.cumsum()
        positions = np.arange(ends[-1]) + np.repeat(rows["length"] - ends, counts)
        pages = self._own_pages[np.repeat(rows["seat"], counts), positions // PAGE]
        drawn = self._stepper.read_drawn(pages.astype(int) * PAGE + positions % PAGE)
        return drafts, [drawn[start:end] for start, end in itertools.pairwise([0, *ends.tolist()])]

    def _catch_up(self, rows: np.ndarray) -> None:
        for draft, drawn in zip(*self._news(rows), strict=True):
            draft.take(drawn)

    def _watch(self, draft: Draft) -> int:
        """Return the bit of the tokens after which this trace may end or change its temperature."""
        strings = tuple(draft.watched_strings)
        if strings not in self._bits:
            self._bits[strings] = 1 << len(self._bits) % 63  # if two share a bit, rows only halt more often
            self._stepper.watch(draft.decisive_tokens, self._bits[strings])
        return self._bits[strings]

    def _remove(self, is_gone: np.ndarray) -> None:
        if not is_gone.any():
            return
        gone, self._rows = self._rows.compress(is_gone), self._rows.compress(~is_gone)
        held = self._own_pages[gone["seat"], : gone["pages"].max()]
        self._pages.give_back(held[np.arange(held.shape[1]) < gone["pages"][:, None]])
        self._pages.release(gone["prompt"].tolist())
        for seat in gone["seat"].tolist():
            del self._drafts[seat]
            self._free_seats.append(seat)

    def _grow(self, tokens: int) -> None:
        """Give each row room for so many more tokens, and evict traces if the cache lacks that."""
        while True:
            rows = self._rows
            needs = np.maximum(
                pages_for(np.minimum(rows["length"] + tokens, rows["limit"])) - rows["pages"], 0
            )
            if (lacking := needs.sum() - self._pages.available) <= 0:
                return self._add_pages(rows, needs)
            # The shortest are the cheapest to read again. They go on later, so that biases no length.
            order = np.argsort(rows["length"], kind="stable")[:-1]
            evicted = order[: 1 + np.searchsorted((needs + rows["pages"])[order].cumsum(), lacking)]
            self._catch_up(rows[evicted])
            self._waiting.extendleft(self._drafts[seat] for seat in rows["seat"][evicted].tolist())
            self._remove(np.isin(np.arange(len(rows)), evicted))

    def _add_pages(self, rows: np.ndarray, counts: np.ndarray) -> None:
        ends = counts.cumsum()
        rows["pages"] += counts
        columns = np.arange(ends[-1]) + np.repeat(rows["pages"] - ends, counts)
        self._own_pages[np.repeat(rows["seat"], counts), columns] = self._pages.take(int(ends[-1]))

    def _admit(self) -> None:
        """Start as many waiting traces as there is room for, and read what the cache lacks of them."""
        starting = self._next_to_start()
        if not starting:
            return
        readings, prompts, drafts = [], [], [draft for _, draft in starting]
        for tokens, group in itertools.groupby(tokens for tokens, _ in starting):
            count = len(list(group))
            prompt, is_new = self._pages.use(tokens, count)
            prompts += [prompt] * count
            if is_new:
                readings.append(Reading(prompt, prompt.pages))
        new = self._seat(drafts, prompts)
        self._add_pages(new, pages_for(new["length"]))
        for index in np.flatnonzero(new["length"]):
            pages = self._own_pages[new["seat"][index], : new["pages"][index]]
            readings.append(Reading(prompts[index], pages, drafts[index].token_ids))
        read(self._runner, readings)
        rows = np.concatenate([self._rows, new], dtype=ROW)
        self._rows = rows.take(np.argsort(rows["prompt"], kind="stable"))

    def _seat(self, drafts: list[Draft], prompts: list[CachedPrompt]) -> np.ndarray:
        """Give each draft a seat, and return their rows."""
        rows, requests = np.zeros(len(drafts), ROW), [draft.request for draft in drafts]
        rows["seat"] = seats = [self._free_seats.pop() for _ in drafts]
        self._drafts.update(zip(seats, drafts, strict=True))
        rows["length"] = [len(draft.token_ids) for draft in drafts]
        rows["turn"] = [draft.next_step for draft in drafts]
        rows["watch"] = [self._watch(draft) for draft in drafts]
        rows["rule"] = [draft.rule for draft in drafts]
        rows["penalties"] = list(map(penalties_of, drafts))
        rows["seed"] = [request.seed for request in requests]
        rows["limit"] = [request.max_tokens for request in requests]
        rows["prompt"] = [prompt.number for prompt in prompts]
        rows["offset"] = [len(prompt.tokens) - 1 for prompt in prompts]
        rows["context"] = [context_of(p, d.token_ids) for p, d in zip(prompts, drafts, strict=True)]
        self._write_histories(seats)
        return rows

    def _next_to_start(self) -> list[tuple[tuple[int, ...], Draft]]:
        """Take the traces that can start now from the waiting ones, each with its prompt's tokens."""
        good_part = min(len(self._waiting), self._most_rows // 2)
        if self._stepper.starts_together and len(self._free_seats) < good_part:
            return []
        prompts: set[tuple[int, ...]] = set()
        tokens: tuple[int, ...] = ()
        next_ones, extras, last = [], [], None
        to_read = _READ_STEPS_A_LOOK * self._stepper.largest.tokens
        for draft in itertools.islice(self._waiting, len(self._free_seats)):
            extra = 0
            if draft.request.prompt is not last:
                last, tokens = draft.request.prompt, tuple(map(int, draft.request.prompt.token_ids))
                if tokens not in prompts and not self._pages.is_in_use(tokens):
                    prompts.add(tokens)
                    extra = len(tokens) - 1
            if to_read <= 0:
                break
            to_read -= extra + len(draft.token_ids)
            next_ones.append((tokens, draft))
            extras.append(extra)
        if not next_ones:
            return []
        rows, prompt_pages = self._rows, pages_for(np.array(extras))
        lengths = np.append(rows["length"], [len(draft.token_ids) for _, draft in next_ones])
        limits = np.append(rows["limit"], [draft.request.max_tokens for _, draft in next_ones])
        count = self._admission.count(
            lengths, limits, prompt_pages, self._pages.available + rows["pages"].sum()
        )
        # The forecast goes by lengths, but the rows in flight may hold a few pages more.
        needs = (prompt_pages + pages_for(lengths[len(rows) :] + 1)).cumsum()
        count = min(count, int(np.searchsorted(needs, self._pages.available, side="right")))
        for _ in range(count):
            self._waiting.popleft()
        return next_ones[:count]
