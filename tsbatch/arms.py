"""Defines arms. An arm is a way of sampling: one temperature, or a named set of settings."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Arm:
    """An arm says which temperature each token gets, and how long the model may think.

    Paths, seeds and tables use `label`. Its filters and penalties reach an engine in the `Request`, and its
    prefill in the prompt.
    """

    label: str
    temperature: float
    """The temperature of every token, or the one that a schedule starts with."""
    steps: tuple[tuple[int, float], ...] = ()
    """(position, temperature), ascending: the temperature from that generated token on, counted from 0."""
    after_thinking: float | None = None
    """The temperature of the tokens that follow `</think>`."""
    thinking_budget: int | None = None
    """A trace that is still thinking after so many tokens is given `budget_ending`, and answers."""
    budget_ending: str | None = None
    """None stands for the model's closing tag on a line of its own."""

    @classmethod
    def plain(cls, temperature: float) -> "Arm":
        return cls(label_of(temperature), temperature)

    @property
    def is_schedule(self) -> bool:
        return bool(self.steps) or self.after_thinking is not None

    @property
    def needs_thinking(self) -> bool:
        """Say whether the arm makes sense only for a model that thinks."""
        return self.after_thinking is not None or self.thinking_budget is not None


def label_of(temperature: float | str) -> str:
    """Return an arm's one spelling, so that 1, 1.0 and "1.00" are the same, as are 0.1 + 0.2 and 0.3."""
    try:
        return repr(round(float(temperature), 6) + 0.0)
    except ValueError:
        return str(temperature)


def temperature_of(label: str) -> float | None:
    """Return the temperature of a plain arm, or None for a named arm, whose name starts with a letter."""
    return float(label) if label[:1].isdigit() else None


def in_order(labels: Iterable[str]) -> list[str]:
    """Return distinct labels: temperatures ascending, then named arms by name."""
    return sorted(
        set(labels), key=lambda label: (temperature_of(label) is None, temperature_of(label), label)
    )
