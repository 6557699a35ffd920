"""Asks a model on a server whether something is correct, for the judge and for the grader.

Calls are counted before any is paid for. Every reply is kept, so no call is paid for twice.
"""

import threading
import time
from collections.abc import Callable, Container, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from tsbatch.client.keys import without_key
from tsbatch.client.server import Rejected, Server, Unavailable
from tsbatch.config.pairs import Pair
from tsbatch.config.servers import ServedModel
from tsbatch.control import Control
from tsbatch.errors import InputError, WorkError
from tsbatch.judge.prompt import Query, judgement_in
from tsbatch.store.judgements import Journal, JudgeReply, keeping_replies, read_judgements, read_replies
from tsbatch.text import counted
from tsbatch.verdicts import Judgement

BYTES_A_TOKEN = 3
GUESSED_REPLY_TOKENS = {"judge": 2000, "grader": 300}
_FAILURES_IN_A_ROW = 3
_UNREADABLE_FROM_THE_START = 32
_SECONDS_BETWEEN_LINES = 120
_TEST_CALL = "Reply with the word OK."


class Call(NamedTuple):
    """A call is what a model is asked, with the identity of a trace that it is asked for."""

    asked: Query
    trace: dict[str, str | int]

    @classmethod
    def about(cls, asked: Query, pair: Pair, arm: str, sample: int) -> "Call":
        names = {"model": pair.model.label, "dataset": pair.dataset.label, "question_id": asked.question.id}
        return cls(asked, {**names, "temperature": arm, "sample": sample})


@dataclass
class CallTally:
    """A tally counts what one command's calls came to."""

    replies: int = 0
    unreadable: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    failures: dict[str, str] = field(default_factory=dict)
    """The cause of each call without a reply, by its key."""
    stopped_by: Exception | None = None
    """An error that every further call would have met too."""

    def __str__(self) -> str:
        return (
            f"{self.replies:,} replies took {self.input_tokens:,} input and {self.output_tokens:,} output "
            "tokens, by the server's count."
        )


def server_for(model: ServedModel) -> Server:
    """Make a client for the model, without sending anything. Raises InputError if the key is missing."""
    return Server(model.base_url, model.api_key_env, model.timeout, model.retries)


class Calls:
    """This plans calls to one model, as far as a cap allows and no kept reply answers them, and makes them.

    Whoever will `make` them must hold a lock on the folder of replies from before this is created.
    """

    def __init__(self, model: ServedModel, folder: Path, cap: int | None) -> None:
        self.model, self.folder, self.cap = model, folder, cap
        self.judgements = read_judgements(folder, unfinished_too=True)
        """The judgements so far, by key. More are added as replies come."""
        self.needed: set[str] = set()
        self.planned: set[str] = set()
        """The keys of those needed calls that the cap allows."""
        self.input_tokens = 0

    def plan(self, asked: Query) -> bool:
        """Note that a judgement is needed, and say whether that has added a call to the plan."""
        if asked.key in self.needed or self.judgement(asked.key) is not Judgement.UNJUDGED:
            return False
        self.needed.add(asked.key)
        if self.cap is not None and len(self.planned) >= self.cap:
            return False
        self.planned.add(asked.key)
        self.input_tokens += len(asked.prompt.encode(errors="replace")) // BYTES_A_TOKEN
        return True

    def judgement(self, key: str) -> Judgement:
        return self.judgements.get(key, Judgement.UNJUDGED)

    @property
    def left_out(self) -> int:
        """Count the needed calls that the cap leaves out."""
        return len(self.needed) - len(self.planned)

    def cost(self, like: Container[str] | None = None) -> str:
        """Estimate the planned calls' tokens. Replies are taken to be like those so far, or those `like`."""
        if not self.needed:
            return "This needs no call."
        replies = (reply for reply in read_replies(self.folder) if like is None or reply.key in like)
        lengths = [reply.output_tokens for reply in replies if reply.output_tokens]
        each = sum(lengths) // len(lengths) if lengths else GUESSED_REPLY_TOKENS[self.model.role]
        capped = f" (the cap; {len(self.needed):,} are needed)" if self.left_out else ""
        return (
            f"This takes {counted(len(self.planned), 'call')}{capped}, about {self.input_tokens:,} input "
            f"tokens, and about {len(self.planned) * each:,} output tokens at {each:,} a reply "
            f"({'the mean so far' if lengths else 'a guess'})."
        )

    def make(self, calls: Iterable[Call], control: Control, say: Callable[[str], None]) -> CallTally:
        """Make the planned ones among `calls`, each once. Asked to stop, it waits for those in flight."""
        left, said_at = set(self.planned), time.monotonic()
        with closing(server_for(self.model)) as server, keeping_replies(self.folder) as journal:
            threads = _Threads(self, server, journal, control, say)
            try:
                for call in calls:
                    if call.asked.key in left:
                        left.remove(call.asked.key)
                        if not threads.start_when_free(call):
                            break
                    if time.monotonic() - said_at > _SECONDS_BETWEEN_LINES:
                        say(f"{len(left):,} of {len(self.planned):,} calls are left.")
                        said_at = time.monotonic()
            except Exception:
                threads.cancelled.set()
                threads.wait_until(0)
                raise
            threads.wait_until(0)
        return threads.tally


class _Threads:
    """This makes each call in a thread of its own, and counts the calls as they end."""

    def __init__(
        self, calls: Calls, server: Server, journal: Journal, control: Control, say: Callable[[str], None]
    ) -> None:
        self.calls, self.model, self.server, self.journal = calls, calls.model, server, journal
        self.control, self.say = control, say
        self.tally, self.cancelled = CallTally(), threading.Event()
        self._ended: SimpleQueue[tuple[Call | None, JudgeReply | Exception]] = SimpleQueue()
        self._in_flight = self._failures_in_a_row = 0

    def start_when_free(self, call: Call) -> bool:
        """Start a call once there is room for it. Return False if no more calls are to be made."""
        self.wait_until(self.model.concurrency - 1)
        if self._failures_in_a_row >= max(_FAILURES_IN_A_ROW, self.model.concurrency):
            # A test call tells a server that is down from one that fails on just these prompts.
            self._start(None)
            self.wait_until(0)
        if self.tally.unreadable == self.tally.replies >= _UNREADABLE_FROM_THE_START:
            message = (
                f"None of {self.tally.replies} replies of {self.model.model} ends with [CORRECT] or "
                f"[INCORRECT], so no more were asked for. Read them in {self.calls.folder}, and change the "
                f"{self.model.role}'s model or prompt, or allow longer replies."
            )
            self._stop(InputError(message))
        return self._start(call)

    def _start(self, call: Call | None) -> bool:
        if self.cancelled.is_set():
            return False
        self._in_flight += 1
        # A daemon, so that a second Ctrl-C need not wait for it.
        threading.Thread(target=self._call, args=(call,), daemon=True).start()
        return True

    def wait_until(self, in_flight: int) -> None:
        while True:
            self.control.on_step(0)
            if self.control.is_ending and not self.cancelled.is_set():
                self.say(f"Waiting for {self._in_flight} call(s) in flight. A second Ctrl-C gives them up.")
                self.cancelled.set()
            if self._in_flight <= in_flight:
                return
            try:
                self._note(*self._ended.get(timeout=0.1))
            except Empty:
                continue
            self._in_flight -= 1

    def _call(self, call: Call | None) -> None:
        try:
            # No setting of ours goes along: reasoning models refuse temperature, max_tokens and more.
            messages = [{"role": "user", "content": call.asked.prompt if call else _TEST_CALL}]
            body = {**self.model.request, "model": self.model.model, "messages": messages}
            reply = self.server.post(
                "/chat/completions", body, lambda data: _reply(data, self.model, call), self.cancelled
            )
            if call:
                self.journal.add(reply)
            self._ended.put((call, reply))
        except Exception as error:
            self._ended.put((call, error))

    def _note(self, call: Call | None, result: JudgeReply | Exception) -> None:
        model, role = self.model, self.model.role
        if isinstance(result, JudgeReply):
            self._failures_in_a_row = 0
            if call:
                self._count(result)
        elif isinstance(result, Rejected) and result.parameter in model.request:
            self._stop(InputError(f"{result} Change or remove {role}.request.{result.parameter}."))
        elif isinstance(result, InputError) and "answered 404" in str(result):
            self._stop(InputError(f"{result} If {model.model} is retired, use --set {role}.model=NAME."))
        elif call is None or isinstance(result, Unavailable) or not isinstance(result, WorkError | Rejected):
            self._stop(result)
        elif not self.cancelled.is_set():  # such as a trace that is too long for the model: others may pass
            self.tally.failures[call.asked.key] = str(result)
            self._failures_in_a_row += 1
            self.control.on_step(1)

    def _count(self, reply: JudgeReply) -> None:
        judgement = self.calls.judgements[reply.key] = Judgement[reply.judgement.upper()]
        self.tally.replies += 1
        self.tally.unreadable += judgement is Judgement.UNJUDGED
        self.tally.input_tokens += reply.input_tokens or 0
        self.tally.output_tokens += reply.output_tokens or 0
        self.control.saves += 1
        self.control.on_step(1)

    def _stop(self, error: Exception) -> None:
        if not self.cancelled.is_set():
            self.tally.stopped_by = error
        self.cancelled.set()


def _reply(data: Any, asked: ServedModel, call: Call | None) -> JudgeReply:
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
    text = without_key(str(content or message.get("refusal") or ""), asked.api_key_env)
    model = without_key(str(data.get("model") or asked.model), asked.api_key_env)
    key, trace = (call.asked.key, call.trace) if call else ("", {})
    return JudgeReply(key, judgement, text, reason, model, input_tokens, output_tokens, trace)
