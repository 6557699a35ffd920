"""Turns traces into chats for training: the messages of the prompt, then the trace."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from tsbatch.engines.base import split_prefill
from tsbatch.formats.parquet import Messages
from tsbatch.formats.scratch import ScratchList
from tsbatch.state.pair import PairState
from tsbatch.store.questions import has_prompts, stream_prompts, stream_whole_questions
from tsbatch.thinking import opened_by
from tsbatch.traces.reading import TraceColumns


class ChatMaker:
    """A chat maker knows the prompts of some pairs, and reads those of one pair at a time."""

    def __init__(self, pairs: Sequence[PairState]) -> None:
        self._pairs = {(each.pair.model.label, each.pair.dataset.label): each for each in pairs}
        self._prompts = lru_cache(maxsize=1)(self._read_prompts)

    def chats(self, some: TraceColumns) -> list[Messages]:
        prompts = map(self._prompts(some.model, some.dataset).__getitem__, some.questions)
        return [
            [*asked, {"role": "assistant", "content": f"{opening}{prefill or ''}{text}"}]
            for (asked, opening), prefill, text in zip(
                prompts, some.column("prefill"), some.column("text"), strict=True
            )
        ]

    def notices(self) -> Iterator[str]:
        if not all(has_prompts(each.run, each.pair) for each in self._pairs.values()):
            yield "An imported run does not know its prompts, so each chat has the question in place of one."

    def _read_prompts(self, model: str, dataset: str) -> ScratchList[tuple[Messages, str]]:
        """List each question's messages before the reply, and the thinking tag that the chat template opens.

        Such a tag is the start of the reply, though the model did not write it.
        """
        run, pair = self._pairs[model, dataset].run, self._pairs[model, dataset].pair
        questions, found = stream_whole_questions(run, dataset), ScratchList[tuple[Messages, str]]()
        if not has_prompts(run, pair):
            found.extend(
                ([*(q.chat_before or ()), {"role": "user", "content": q.text}], "") for q in questions
            )
            return found
        for question, prompt in zip(questions, stream_prompts(run, pair), strict=False):
            tags = opened_by(prompt.asking, pair.thinking_tags)
            opening = tags.start + prompt.asking.rpartition(tags.start)[2] if tags else ""
            found.append((list(map(dict, split_prefill(prompt.chat or pair.chat(question))[0])), opening))
        return found
