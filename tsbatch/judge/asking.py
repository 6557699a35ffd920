"""Asks the judge for each planned judgement, and keeps every reply."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any

from tsbatch.client.keys import without_key
from tsbatch.client.server import Rejected, Server
from tsbatch.config.servers import Judge
from tsbatch.control import Control
from tsbatch.errors import InputError, WorkError
from tsbatch.judge.cases import JudgeCase
from tsbatch.judge.plan import Plan
from tsbatch.judge.prompt import judgement_in, prompt_for
from tsbatch.state.pair import PairState
from tsbatch.store.judgements import Journal, JudgeReply, keeping_replies
from tsbatch.verdicts import Judgement

LOCK = "judge"
_FAILURES_IN_A_ROW = 3


@dataclass
class CallTally:
    """A tally counts what one command's calls to the judge came to."""

    replies: int = 0
    unreadable: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    failures: Counter[str] = field(default_factory=Counter)
    """Calls without a reply, by cause."""
    stopped_by: Exception | None = None
    """An error that every further call would have met too."""


def server_for(judge: Judge) -> Server:
    """Make a client for the judge, without sending anything. Raises InputError if the key is missing."""
    return Server(judge.base_url, judge.api_key_env, judge.timeout, judge.retries)


def ask_judge(
    plan: Plan, server: Server, control: Control, on_call: Callable[[int], None], say: Callable[[str], None]
) -> CallTally:
    """Make the planned calls. If it is asked to stop, it waits for the calls that are already paid for.

    The caller must hold LOCK from before the plan is made.
    """
    with keeping_replies(plan.run) as journal:
        calls = _Calls(plan, server, journal, control, on_call, say)
        try:
            for pair_state, case in plan.cases():
                calls.wait_until(plan.judge.concurrency - 1)
                if calls.cancelled.is_set():
                    break
                calls.start(pair_state, case)
        except Exception:
            calls.cancelled.set()
            calls.wait_until(0)
            raise
        calls.wait_until(0)
    return calls.tally


class _Calls:
    """This makes each call in a thread of its own, and counts the calls as they end."""

    def __init__(
        self,
        plan: Plan,
        server: Server,
        journal: Journal,
        control: Control,
        on_call: Callable[[int], None],
        say: Callable[[str], None],
    ) -> None:
        self.plan, self.server, self.journal = plan, server, journal
        self.control, self.on_call, self.say = control, on_call, say
        self.tally, self.cancelled = CallTally(), threading.Event()
        self._ended: SimpleQueue[JudgeReply | Exception] = SimpleQueue()
        self._in_flight = self._failures_in_a_row = 0

    def start(self, pair_state: PairState, case: JudgeCase) -> None:
        self._in_flight += 1
        # A daemon, so that a second Ctrl-C need not wait for it.
        threading.Thread(target=self._call, args=(pair_state, case), daemon=True).start()

    def wait_until(self, in_flight: int) -> None:
        while True:
            if self.control.stop and not self.cancelled.is_set():
                self.say(f"Waiting for {self._in_flight} call(s) in flight. A second Ctrl-C gives them up.")
                self.cancelled.set()
            if self._in_flight <= in_flight:
                return
            try:
                self._note(self._ended.get(timeout=0.1))
            except Empty:
                continue
            self._in_flight -= 1
            self.on_call(1)

    def _call(self, pair_state: PairState, case: JudgeCase) -> None:
        judge = self.plan.judge
        trace: dict[str, str | int] = {
            "model": pair_state.pair.model.label,
            "dataset": pair_state.pair.dataset.label,
            "question_id": case.question.id,
            "temperature": case.place.arm,
            "sample": case.place.sample,
        }
        try:
            # No setting of ours goes along: reasoning models refuse temperature, max_tokens and more.
            messages = [{"role": "user", "content": prompt_for(judge, case.question, case.text)}]
            body = {**judge.request, "model": judge.model, "messages": messages}
            reply = self.server.post(
                "/chat/completions", body, lambda data: _reply(data, judge, case.key, trace), self.cancelled
            )
            self.journal.add(reply)
            self._ended.put(reply)
        except Exception as error:
            self._ended.put(error)

    def _note(self, result: JudgeReply | Exception) -> None:
        tally, judge = self.tally, self.plan.judge
        if isinstance(result, JudgeReply):
            self._failures_in_a_row = 0
            judgement = self.plan.judgements[result.key] = Judgement[result.judgement.upper()]
            tally.replies += 1
            if judgement is Judgement.UNJUDGED:
                tally.unreadable += 1
            tally.input_tokens += result.input_tokens or 0
            tally.output_tokens += result.output_tokens or 0
        elif isinstance(result, Rejected) and result.parameter in judge.request:
            self._stop(InputError(f"{result} Change or remove judge.request.{result.parameter}."))
        elif isinstance(result, Rejected):  # such as a trace too long for the judge: others may pass
            tally.failures[str(result)] += 1
        elif isinstance(result, InputError) and "answered 404" in str(result):
            self._stop(InputError(f"{result} If {judge.model} is retired, use --set judge.model=NAME."))
        elif not isinstance(result, WorkError):
            self._stop(result)
        elif not self.cancelled.is_set():
            tally.failures[str(result)] += 1
            self._failures_in_a_row += 1
            if self._failures_in_a_row >= max(_FAILURES_IN_A_ROW, judge.concurrency):
                self.cancelled.set()

    def _stop(self, error: Exception) -> None:
        self.tally.stopped_by = self.tally.stopped_by or error
        self.cancelled.set()


def _reply(data: Any, judge: Judge, key: str, trace: dict[str, str | int]) -> JudgeReply:
    """Read a server's reply leniently, because a reply that raises is asked for, and paid for, again."""
    choice = data["choices"][0]
    message, usage = choice.get("message") or {}, data.get("usage")
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(str(piece.get("text") or "") for piece in content if isinstance(piece, dict))
    reason = choice.get("finish_reason") and str(choice["finish_reason"])
    judgement = judgement_in(str(content), reason).name.lower()
    counts = [
        usage.get(name) if isinstance(usage, dict) else None
        for name in ("prompt_tokens", "completion_tokens")
    ]
    input_tokens, output_tokens = (count if isinstance(count, int) else None for count in counts)
    text = without_key(str(content or message.get("refusal") or ""), judge.api_key_env)
    model = without_key(str(data.get("model") or judge.model), judge.api_key_env)
    return JudgeReply(key, judgement, text, reason, model, input_tokens, output_tokens, trace)
