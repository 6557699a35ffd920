"""Find the schedules that never reached their answer's temperature, as no trace ended its thinking."""

from collections.abc import Iterator, Sequence
from itertools import islice

from tsbatch.analysis.suspects import Suspect
from tsbatch.region import ANY_SAMPLE, Block
from tsbatch.state.pair import PairState
from tsbatch.store.questions import stream_prompts
from tsbatch.thinking import ThinkingTags, tags_in
from tsbatch.traces.stored import stored_samples

_MOST_READ = 1000
"""The first trace that ends its thinking clears an arm, so only a suspect one is read this far."""


def schedule_suspects(pair_state: PairState) -> Iterator[Suspect]:
    """Name each arm that changes its temperature when the thinking ends, if its traces never end it."""
    pair = pair_state.pair
    for label in pair_state.source.wanted:
        if (arm := pair.arm(label)).after_thinking is None or _prompt_ends_thinking(pair_state):
            continue
        rows = stored_samples(pair_state, label, Block(0, ANY_SAMPLE, pair_state.questions))
        ended = (_ends_thinking(row.reply, pair.thinking_tags) for row in rows if row.text)
        seen = list(islice(ended, 1))
        if seen and not (seen[0] or any(islice(ended, _MOST_READ - 1))):
            yield Suspect(
                pair.model.label,
                pair.dataset.label,
                "schedule_unused",
                "warning",
                f"No trace of the schedule '{label}' was seen to end its thinking, so the answers were drawn "
                f"at {arm.temperature:g}, and not at {arm.after_thinking:g}.",
                "Turn `thinking` on, name the model's `thinking_tags`, or raise max_tokens.",
            )


def _ends_thinking(text: str, known: Sequence[ThinkingTags]) -> bool:
    return bool((tags := tags_in(text, known)) and tags.end in text)


def _prompt_ends_thinking(pair_state: PairState) -> bool:
    """Say whether the template closes the thinking itself, so that a whole trace is drawn as the answer."""
    text = next(stream_prompts(pair_state.run, pair_state.pair)).text.rstrip().removesuffix("<|message|>")
    return bool((tags := tags_in(text[-100:], pair_state.pair.thinking_tags)) and text.endswith(tags.end))
