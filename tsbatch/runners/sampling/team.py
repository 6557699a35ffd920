"""Share sampling among several engines, and go on when one of them fails."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from multiprocessing.connection import wait

from tsbatch.control import Control, Hung, Interrupted
from tsbatch.runners.attempt import message_of
from tsbatch.runners.gpus import GpuGroup
from tsbatch.runners.sampling.pieces import Piece, Pieces
from tsbatch.runners.sampling.process import Ended, EngineProcess, Order, Stepped
from tsbatch.runners.sampling.watchdog import seconds_until_exit
from tsbatch.state.run import RunState
from tsbatch.state.shards import Shard
from tsbatch.store.run import Run

_FAILURES_IN_A_ROW = 2
"""An engine that fails so often without saving anything is not started again: its GPU may be broken."""
_IDLE_SHARE_OF_A_PART = 0.2
"""Engines idle for this share of `part_seconds` before work is called back, which costs its KV cache."""
_SECONDS_TO_CLOSE = 30
_SECONDS_BETWEEN_LOOKS = 0.2


@dataclass
class _Member:
    """A member is one engine's place in the team. Its process is started when there is work for it."""

    number: int
    gpus: GpuGroup
    process: EngineProcess | None = None
    pieces: list[Piece] = field(default_factory=list)
    """All that it has taken since it was last idle."""
    heard_at: float = 0
    failures: int = 0
    has_sampled: bool = False
    """It has finished a trace since it was last idle. Until then, its work is not called back."""

    @property
    def is_ready(self) -> bool:
        return not self.pieces and self.failures < _FAILURES_IN_A_ROW

    def end_process(self, deadline: float = 0) -> None:
        if self.process:
            self.process.end(deadline - time.monotonic())
        self.process = None


class EngineTeam:
    """A team samples with one engine process for each group of GPUs, as `SingleEngine` does with one."""

    def __init__(self, groups: Sequence[GpuGroup], cores: int, say: Callable[[str], None]) -> None:
        """`cores` are divided among the engines. `say` hears of each engine that fails."""
        self.members = [_Member(number, gpus) for number, gpus in enumerate(groups)]
        self.cores_each, self.say = max(1, cores // len(groups)), say
        self._model: str | None = None

    def generate(self, run: Run, shards: Sequence[Shard], control: Control) -> None:
        """Draw what the shards lack. If failures leave some of it undone, the last of them is raised."""
        if shards[0].model != self._model:  # only the end of a process surely frees its GPU's memory
            self.close()
        self._model = shards[0].model
        pieces = Pieces(_missing(shards, RunState(run)), len(self.members))
        try:
            _Round(self, run, pieces, control).play()
        finally:
            for member in self.members:
                if member.pieces:  # we are leaving early, as on a second Ctrl-C
                    member.end_process()
                member.pieces, member.failures = [], 0

    def close(self) -> None:
        deadline = time.monotonic() + _SECONDS_TO_CLOSE
        for member in self.members:
            if member.process:  # all at once, so that they free their models side by side
                member.process.line.close()
        for member in self.members:
            member.end_process(deadline)


class _Round:
    """This hands one list of pieces to a team's engines, and listens to them until all are idle."""

    def __init__(self, team: EngineTeam, run: Run, pieces: Pieces, control: Control) -> None:
        self.team, self.run, self.pieces, self.control = team, run, pieces, control
        self.errors: list[Exception] = []
        self.all_busy_at = time.monotonic()

    def play(self) -> None:
        while True:
            for member in self.team.members:
                self._give_work(member)
            if not (busy := [member for member in self.team.members if member.pieces]):
                break
            wait([member.process.line for member in busy if member.process], _SECONDS_BETWEEN_LOOKS)
            self.control.on_step(0)
            self._pass_on_requests(busy)
            if self.pieces.in_waves:
                self._call_back_for_the_idle(busy)
            for member in busy:
                self._listen(member)
        if self.pieces.left and self.control.is_ending:
            raise Interrupted("Stopped on request; the traces so far are saved.")
        if self.pieces.left:
            raise self.errors[-1]

    def _give_work(self, member: _Member) -> None:
        if not member.is_ready or self.control.is_ending:
            return
        if piece := self.pieces.take(member.number):
            member.process = member.process or EngineProcess(member.gpus, self.team.cores_each)
            member.process.send(Order(self.run.path, piece.shards, self.control.job_id))
            member.pieces, member.heard_at = [piece], time.monotonic()
            member.has_sampled = False

    def _pass_on_requests(self, busy: Sequence[_Member]) -> None:
        if self.control.is_ending:
            for member in busy:
                if member.process:
                    member.process.ask_to_stop(at_once=self.control.stop)

    def _call_back_for_the_idle(self, busy: Sequence[_Member]) -> None:
        """Have busy engines save and give back their work, if others have been idle for a while.

        With early exit one cell can take 64 times as long as the next, and nothing shows that beforehand.
        """
        idle = sum(member.is_ready for member in self.team.members)
        if not idle or self.pieces.left:
            self.all_busy_at = time.monotonic()
        elif time.monotonic() - self.all_busy_at > _IDLE_SHARE_OF_A_PART * self.run.config.part_seconds:
            self.all_busy_at, run_state = time.monotonic(), RunState(self.run)
            held = {m.number: sum(len(p.questions) for p in _unfinished(m, run_state)) for m in busy}
            for member in sorted(busy, key=lambda member: -held[member.number])[:idle]:
                if member.process and member.has_sampled and held[member.number] > 1:
                    member.process.ask_to_stop(at_once=False)

    def _listen(self, member: _Member) -> None:
        while member.process and member.pieces and (message := member.process.receive()):
            member.heard_at = time.monotonic()
            if isinstance(message, Stepped):
                self.control.saves += message.saves
                self.control.on_step(message.traces)
                member.has_sampled |= bool(message.traces)
                if message.saves:
                    member.failures = 0
            elif not isinstance(message, Ended):
                member.process.send(self._more_for(member))
            elif message.error:
                self._take_back(member, message.error)
            else:
                member.pieces = []
        # An engine has a watchdog of its own. This is for a process that cannot even exit.
        if member.pieces and time.monotonic() - member.heard_at > seconds_until_exit(self._patience):
            self._take_back(member, Hung("The engine's process no longer answers."))

    @property
    def _patience(self) -> float:
        return self.run.config.hang_seconds

    def _more_for(self, member: _Member) -> Sequence[Shard]:
        if member.pieces[0].is_taken_back or self.control.is_ending:
            return ()
        if not (piece := self.pieces.take(member.number, is_idle=False)):
            return ()
        member.pieces.append(piece)
        return piece.shards

    def _take_back(self, member: _Member, error: Exception) -> None:
        """Put what an engine left undone back on the list. If it has failed, end its process."""
        was_asked = isinstance(error, Interrupted)
        if not was_asked:
            member.end_process()
            member.failures += 1
            self.errors.append(error)
            if not self.control.is_ending:
                self.team.say(f"The engine on GPU {','.join(member.gpus)} failed: {message_of(error)}")
        for piece in _unfinished(member, RunState(self.run)):
            self.pieces.give_back(piece, None if was_asked else member.number)
        member.pieces = []


def _unfinished(member: _Member, run_state: RunState) -> list[Piece]:
    """Cut a member's pieces down to what is not yet in whole files."""
    pieces = (replace(piece, shards=_missing(piece.shards, run_state)) for piece in member.pieces)
    return [piece for piece in pieces if piece.shards]


def _missing(shards: Sequence[Shard], run_state: RunState) -> tuple[Shard, ...]:
    return tuple(left for left in map(run_state.missing_of, shards) if left.regions)
