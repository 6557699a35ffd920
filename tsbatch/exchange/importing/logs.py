"""Recognises the logs of other tools by their rows, and puts each row into our own columns.

verl's Parquet and most of NeMo-Skills' files need nothing here, as their columns have names that we know.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from tsbatch.errors import InputError
from tsbatch.formats import Row, column_name
from tsbatch.formats.chats import chat_in, text_of
from tsbatch.formats.findings import doubt
from tsbatch.formats.nested import nested
from tsbatch.formats.row import shown
from tsbatch.names import digest
from tsbatch.thinking import opened_by

# inspect_ai's scorers write correct, incorrect, partial and no answer as letters.
_INSPECT_SCORES = {"C": 1.0, "I": 0.0, "P": 0.5, "N": 0.0}
_LM_EVAL_FILE = re.compile(r"samples_(?P<task>.+)_(?P<time>\d{4}-\d\d-\d\dT[\d.-]+)\.jsonl.*", re.IGNORECASE)
_FIRST_TARGET = (
    "These questions have several targets, and a task takes one gold answer: the first. To grade by another, "
    "give --questions."
)
_GREEDY_OR_NOT = (
    "The log has a temperature and also `do_sample: false`, with which some of the harness's backends "
    "decode greedily. Check that the samples differ."
)
_FAILED = (
    "These requests failed, and are left out. If long traces fail more often, as by a timeout, that biases "
    "the results: send them again, and import the replies."
)


@dataclass
class Logged:
    """This is what one row of a log says."""

    samples: dict[str, Any]
    """Under our own column names. `text` is a list, and so is any column that differs between samples."""
    question: dict[str, Any] = field(default_factory=dict)
    """The question as a row of a question file, with the gold answer under `gold`."""
    dataset: str | None = None
    """The tool's name for the task."""
    is_request: bool = False
    """The id is that of a request in a batch."""


Translator = Callable[[Row], Logged | None]


class LogReader:
    """A log reader translates the rows of one file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._of_lm_eval = _LM_EVAL_FILE.fullmatch(path.name)
        self._filters: dict[str, Any] = {}

    def translator(self, columns: tuple[str, ...], has_samples: bool) -> Translator | None:
        """Return the function for rows with these columns, or None if they are of no tool that we know.

        `has_samples` says that one of the columns is known to hold traces.
        That function returns None if a row's values show that it is no such log after all.
        """
        has = set(columns).issuperset
        if has({"doc_id", "resps"}) and any(has({name}) for name in ("doc", "filtered_resps", "filter")):
            return self._lm_eval
        if has({"results", "configs", "n_shot"}) or has({"results", "config_general"}):
            return _summary
        if has({"doc", "model_response"}):
            return _lighteval
        if has({"id", "epoch", "input", "output"}):
            return _inspect
        if has({"custom_id"}) and (has({"response"}) or has({"error"})):
            return _batch
        if has({"input", "output", "step"}) and (has({"gts"}) or has({"score"})):
            return _verl_rollout
        if has({"generation"}) and (has({"full_generation"}) or has({"reasoning_content"})):
            return _nemo_skills
        return _chat if has({"messages"}) and not has_samples else None

    def _lm_eval(self, row: Row) -> Logged:
        requests = _listed(row.structured("resps"))
        texts = _listed(requests[0]) if requests and isinstance(requests[0], list) else requests
        if not all(isinstance(text, str | None) for text in texts):
            raise row.error(
                "this log holds the likelihoods of choices, not generated text. Import the log of a task "
                "whose output_type is generate_until."
            )
        # The harness writes every sample again for each filter. Older versions do not name the filter.
        key, its_filter = digest(row.id("doc_id"), texts), row.get("filter")
        if key in self._filters and (its_filter is None or self._filters[key] != its_filter):
            return Logged({"text": []})
        self._filters[key] = its_filter
        arguments = row.structured("arguments")
        prompt = nested(arguments, "gen_args_0.arg_0") or nested(arguments, "0.0")
        settings = nested(arguments, "gen_args_0.arg_1") or nested(arguments, "0.1")
        temperature = nested(settings, "temperature")
        if str(nested(settings, "do_sample")).lower() == "false":
            if str(temperature) not in ("None", "0", "0.0"):
                doubt(_GREEDY_OR_NOT, f"{row.source.name}: the temperature {temperature} is taken")
            temperature = temperature or 0
        texts = [_after_prompt(prompt, text) for text in texts]
        question = _columns(row.structured("doc"))
        gold = row.get("target") if row.get("target") not in (None, "", "None") else question.get("answer")
        named = {"question_id": row.get("doc_id"), "model": self._lm_eval_model, "temperature": temperature}
        task = self._of_lm_eval["task"] if self._of_lm_eval else None
        return Logged(named | {"text": texts}, {"query": prompt} | question | {"gold": gold}, task)

    @cached_property
    def _lm_eval_model(self) -> Any:
        """This is the model's name, which the harness writes only to the summary beside its samples."""
        if self._of_lm_eval:
            with suppress(OSError, ValueError, RecursionError):
                summary = self._path.with_name(f"results_{self._of_lm_eval['time']}.json")
                return nested(json.loads(summary.read_bytes()), "model_name") or None
        return None


def _summary(row: Row) -> None:
    raise InputError(
        f"{row.source.name} is the summary of an evaluation, and holds no traces. Import the files "
        "samples_*.jsonl of lm-evaluation-harness (written with --log_samples), or details_*.parquet of "
        "lighteval (written with --save-details)."
    )


def _lighteval(row: Row) -> Logged | None:
    doc, response = row.structured("doc"), row.structured("model_response")
    if not (isinstance(doc, dict) and isinstance(response, dict)):
        return None
    texts = _listed(response.get("text"))
    if not texts:
        raise row.error("the row holds no generated text. Import the details of a generative task.")
    samples: dict[str, Any] = {"question_id": doc.get("id") or None, "text": texts}
    if len(reasonings := _listed(response.get("reasonings"))) == len(texts):
        samples["text"] = list(map(_with_thinking, reasonings, texts))
    if len(tokens := _listed(response.get("output_tokens"))) == len(texts):
        samples["tokens"] = [len(ids) if isinstance(ids, list) and ids else None for ids in tokens]
    choices, right = _listed(doc.get("choices")), next(iter(_listed(doc.get("gold_index"))), None)
    question = {"question": doc.get("query")}
    if isinstance(right, int) and 0 <= right < len(choices):
        question["gold"] = choices[right]
    if len(choices) > 1 and len(_listed(doc.get("gold_index"))) == 1:
        are_letters = all(
            len(str(choice).strip()) == 1 and str(choice).strip().isupper() for choice in choices
        )
        question["choices"] = [] if are_letters else choices  # the query itself lists lettered ones
    # A task is called "suite|name|shots", or "name|shots".
    names = [part for part in str(doc.get("task_name") or "").split("|") if not part.isdecimal()]
    return Logged(samples, question, names[-1] if names and names[-1] else None)


def _inspect(row: Row) -> Logged | None:
    if not isinstance(output := row.get("output"), dict):
        return None
    about, choices = row.source.about, _listed(output.get("choices"))
    if row.get("error") or not choices:
        return _left_out(row)
    places = ("plan.config.temperature", "eval.model_generate_config.temperature")
    samples = _of_choices(choices, nested(output, "usage.output_tokens")) | {
        "question_id": row.get("id"),
        "model": nested(about, "eval.model") or output.get("model"),
        "temperature": next((t for place in places if (t := nested(about, place)) is not None), None),
    }
    if len(choices) == 1 and (epoch := row.integer("epoch")):
        scores = row.get("scores")
        score = nested(next(iter(scores.values())), "value") if scores and isinstance(scores, dict) else None
        samples |= {"sample": [epoch - 1], "grader_score": [_INSPECT_SCORES.get(str(score), score)]}
    question = {"question": row.get("input"), "gold": _one_target(row), "choices": row.get("choices")}
    return Logged(samples, question, str(nested(about, "eval.task") or "").rpartition("/")[2] or None)


def _one_target(row: Row) -> Any:
    """Return an inspect_ai sample's gold answer. Several targets are alternatives, unless of choices."""
    targets = _listed(row.get("target") or None)
    if len(targets) > 1:
        if row.get("choices"):  # All of them may have to be chosen, so loading the question refuses it.
            return ", ".join(map(str, targets))
        doubt(_FIRST_TARGET, f"{row.source.name}: {shown(row.id('id'))} has {shown(targets)}")
    return targets[0] if targets else None


def _batch(row: Row) -> Logged | None:
    response = row.structured("response")
    if isinstance(response, str):
        return None
    body = nested(response, "body") or response
    has_failed = row.get("error") or str(nested(response, "status_code") or 200) != "200"
    if has_failed or not isinstance(body, dict):
        return _left_out(row)
    choices = _listed(body.get("choices"))
    if isinstance(body.get("output"), list):  # the Responses API
        content = [part for item in body["output"] for part in _listed(nested(item, "content"))]
        parts = [part for part in content if nested(part, "type") == "output_text"]
        reason = nested(body, "incomplete_details.reason") or "stop"
        choices = [{"message": {"content": parts}, "finish_reason": reason}]
    if not choices:
        return _left_out(row)
    tokens = nested(body, "usage.completion_tokens") or nested(body, "usage.output_tokens")
    named = {"question_id": row.get("custom_id"), "model": body.get("model")}
    return Logged(
        _of_choices(choices, tokens) | named | {"temperature": body.get("temperature")}, is_request=True
    )


def _verl_rollout(row: Row) -> Logged:
    """Read a row that verl dumps while it trains. The weights of each step are a model of their own."""
    text = _after_prompt(row.get("input"), row.get("output"))
    samples = {"model": f"step-{row.id('step')}", "text": [text], "grader_score": [row.get("score")]}
    question = {"question": row.get("input"), "gold": row.get("gts"), "data_source": row.get("data_source")}
    return Logged(samples, question)


def _nemo_skills(row: Row) -> Logged:
    """Read a row of NeMo-Skills whose `generation` has been parted from its thinking."""
    text = _with_thinking(row.get("reasoning_content"), row.get("full_generation", "generation") or "")
    return Logged(row.values | {"text": text}, row.values)


def _chat(row: Row) -> Logged | None:
    """Read training data, whose last message is the trace."""
    chat = chat_in(row, "messages")
    if not chat or len(chat) < 2 or chat[-1]["role"] != "assistant":
        return None
    return Logged({"question_id": row.get("question_id", "id"), "text": chat[-1]["content"]}, row.values)


def _of_choices(choices: list[Any], tokens: Any) -> dict[str, Any]:
    """Read the choices of a completion. Its count of tokens is their sum, so it is kept only for one."""
    texts = []
    for choice in choices:
        content = nested(choice, "message.content")
        thoughts = [nested(choice, f"message.{name}") for name in ("reasoning_content", "reasoning")]
        thoughts += [nested(part, "reasoning") for part in _listed(content) if not nested(part, "redacted")]
        thinking = "\n".join(dict.fromkeys(each for each in thoughts if each and isinstance(each, str)))
        texts.append(_with_thinking(thinking, text_of(content) or nested(choice, "text") or ""))
    reasons = [nested(choice, "finish_reason") or nested(choice, "stop_reason") for choice in choices]
    return {"text": texts, "finish_reason": reasons} | ({"tokens": [tokens]} if len(choices) == 1 else {})


def _with_thinking(thinking: Any, text: Any) -> Any:
    """Put back the thinking that a server has split off. With no text after it, it was cut off."""
    if not thinking or str(thinking) in str(text):
        return text
    return f"<think>{thinking}</think>{text}" if text else f"<think>{thinking}"


def _after_prompt(prompt: Any, text: Any) -> Any:
    """Begin a trace with the tag of the thinking that its prompt opens, as an import keeps no prompt."""
    tags = opened_by(prompt) if isinstance(prompt, str) and isinstance(text, str) else None
    return tags.start + text if tags and not text.lstrip().startswith(tags.start) else text


def _left_out(row: Row) -> Logged:
    doubt(_FAILED, row.place)
    return Logged({"text": []})


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _columns(value: Any) -> dict[str, Any]:
    return {column_name(str(key)): item for key, item in value.items()} if isinstance(value, dict) else {}
