"""Tokenizes the prefills of a config, and checks those that come with the questions."""

from collections.abc import Mapping, Sequence

from tsbatch.config.pairs import Pair
from tsbatch.config.yaml_document import Document
from tsbatch.engines import ModelSpec, Prompt
from tsbatch.engines.base import with_prefill


def prefills_of(
    pair: Pair, spec: ModelSpec, prompts: Sequence[Prompt], known: Mapping[str, list[int]], document: Document
) -> dict[str, list[int]]:
    """Return the tokens of each prefill that the config gives the pair. `known` ones keep theirs."""
    engine = pair.model.engine_class
    arms = {text: label for label in pair.counts if (text := pair.settings_of(label).prefill)}
    if any(prompt.prefill for prompt in prompts):
        own = f"some chats of {pair.dataset.label} end with the assistant's words, which are a prefill"
        fix = "Drop them with `columns: {prefill: none}`"
        if arms:
            place = pair.key_of("prefill", next(iter(arms.values())))
            raise document.error(place, f"prefill is set, but {own} too. {fix}, or remove this one.")
        if "prefill" not in engine.takes:
            cause = f"{own}, and the engine {pair.model.engine} does not take one"
            raise document.error(pair.key_of("engine"), f"{cause}. {fix}.")
    if not prompts:  # a dry run has rendered none
        return {}

    def tokens_of(text: str) -> list[int]:
        without, whole = engine.render(spec, [prompts[0].chat, with_prefill(prompts[0].chat, text)])
        return list(whole.token_ids[len(without.token_ids) :])

    return {text: known[text] if text in known else tokens_of(text) for text in arms}
