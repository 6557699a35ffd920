"""Turns traces into chats for training: the messages of the prompt, then the trace."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from tsbatch.formats.parquet import Messages
from tsbatch.state.pair import PairState
from tsbatch.store.questions import read_whole_questions, stream_prompts
from tsbatch.thinking import opened_by
from tsbatch.traces.reading import Trace


class ChatMaker:
    """A chat maker knows the prompts of some pairs, and reads those of one pair at a time."""

    def __init__(self, pairs: Sequence[PairState]) -> None:
        self._pairs = {(each.pair.model.label, each.pair.dataset.label): each for each in pairs}
        self._prompts = lru_cache(maxsize=1)(self._read_prompts)

    def messages(self, trace: Trace) -> Messages:
        prompt, opening = self._prompts(trace.model, trace.dataset)[trace.question_id]
        return [*prompt, {"role": "assistant", "content": f"{opening}{trace.text}"}]

    def notices(self) -> Iterator[str]:
        if not all(each.source.is_drawn_here for each in self._pairs.values()):
            yield "An imported run does not know its prompts, so each chat has the question in place of one."

    def _read_prompts(self, model: str, dataset: str) -> dict[str, tuple[Messages, str]]:
        """Map each question's id to its prompt, and to the thinking tag that the chat template has opened.

        Such a tag is the start of the reply, though the model did not write it.
        """
        pair_state = self._pairs[model, dataset]
        run, pair = pair_state.run, pair_state.pair
        questions = read_whole_questions(run, dataset)
        if not pair_state.source.is_drawn_here:
            return {
                q.id: ([*(q.chat_before or ()), {"role": "user", "content": q.text}], "") for q in questions
            }
        prompts = {}
        for question, prompt in zip(questions, stream_prompts(run, pair), strict=False):
            tags = opened_by(prompt.text, pair.thinking_tags)
            opening = tags.start + prompt.text.rpartition(tags.start)[2] if tags else ""
            prompts[question.id] = list(map(dict, prompt.chat)) or pair.chat(question), opening
        return prompts
