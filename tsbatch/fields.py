"""A trace's fields are declared here, once. Files, verifying, pools, import and export all follow `FIELDS`.

To add a signal, give it a line in the table, and have its source put it into the `signals` of a `Completion`
(and of a `Prefix`) or of a `Grade`. An import needs only the line. In older files it is unknown.

Each scorer adds two signals that are not in the table: `score_NAME`, and the tokens that it read.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from itertools import repeat
from operator import attrgetter
from typing import Any

import numpy as np


@dataclass(frozen=True)
class TraceField:
    """A field is one thing that is known of every trace, and one column of an import or an export."""

    name: str
    type: Any
    """The Python type of a value."""
    aliases: tuple[str, ...] = ()
    """Other columns that an import looks for, in this order. `name` comes first unless it is among them."""
    _: KW_ONLY
    imported: bool = True
    exported: bool = True
    by_token: bool = False
    """The value is a list with an item for each token, which only a run with `store_tokens` keeps."""

    @property
    def getter(self) -> Callable[[Any], Any]:
        """Return the function that takes this field's value from a record of a trace."""
        return attrgetter(self.name)


@dataclass(frozen=True, kw_only=True)
class Signal(TraceField):
    """A signal is a field that holds a number, or None where it is unknown. Pools have an array of it."""

    on_disk: Any = np.float64
    """Its type in sample files."""
    in_arrays: Any = np.float32
    """Its type in verdict files and pools."""
    blank: float = math.nan
    """What stands for None in files and arrays."""
    bounds: tuple[float, float] = (-1e38, 1e38)
    """An import refuses a real number that does not lie between these, and gives `advice`."""
    advice: str = "Give a number that is nearer to 0."
    can_pick: bool = True
    """An answer can be picked by it. So it must be known without the gold answer."""
    is_attribute: bool = False
    """Records hold it as an attribute of its own. They hold the other signals in their `signals`."""

    @property
    def getter(self) -> Callable[[Any], Any]:
        name = self.name
        return attrgetter(name) if self.is_attribute else lambda record: record.signals.get(name)

    def pack(self, values: Iterable[float | None], dtype: Any) -> np.ndarray:
        """Make an array of the values, with `blank` in place of None."""
        return np.array([self.blank if value is None else value for value in values], dtype)

    def unpack(self, array: np.ndarray) -> list[Any]:
        """List the values of an array, with None in place of `blank`."""
        return np.where(self.is_known(array), array.astype(object), np.array(None)).tolist()

    def is_known(self, array: np.ndarray) -> np.ndarray:
        return ~np.isnan(array) if math.isnan(self.blank) else array != self.blank

    def is_worth_storing(self, array: np.ndarray) -> bool:
        """Say whether a file needs this column. A signal that no trace has takes no room."""
        return self.is_attribute or bool(self.is_known(array).any())


# fmt: off
FIELDS: list[TraceField] = [
    TraceField("model", str, ("model_name", "model_id")),
    TraceField("dataset", str),
    TraceField("question_id", str, (
        "problem_id", "task_id", "unique_id", "qid", "doc_id", "prompt_id", "id", "uid", "uuid", "idx",
        "problem_idx", "question_idx", "index", "extra_info.index",
    )),
    TraceField("temperature", float, ("temp", "sampling_temperature", "t")),
    TraceField("sample", int, ("sample_index", "sample_idx", "completion_id")),
    TraceField("prefill", str),
    TraceField("text", str, (
        "completion", "response", "generation", "output", "generated_text", "model_output", "model_response",
        "trace", "samples", "texts", "completions", "responses", "generations", "outputs", "output_list",
        "traces", "resps", "model_outputs", "prediction", "predictions", "code",
    )),
    # The plain name comes last here, as a column called `answer` often holds the gold answer.
    TraceField("answer", str, (
        "extracted_answer", "predicted_answer", "model_answer", "pred", "extracted_answers", "preds",
        "answers", "answer",
    )),
    TraceField("correct", bool, imported=False),
    TraceField("verdict", str),
    Signal(
        "entropy", float, ("mean_entropy", "avg_entropy", "entropies"), is_attribute=True,
        bounds=(-1e-3, 1000), advice="Give the mean over the trace's tokens, in nats.",
    ),
    Signal(
        "tokens", int,
        ("completion_tokens", "output_tokens", "num_generated_tokens", "num_tokens", "n_tokens",
         "token_count"),
        is_attribute=True, on_disk=np.int32, in_arrays=np.int32, blank=-1,
    ),
    TraceField("finish_reason", str, ("stop_reason", "finish_reasons")),
    TraceField("entropy_kind", str),
    TraceField("prompt_token_ids", list[int], imported=False, by_token=True),
    TraceField("token_ids", list[int], by_token=True),
    TraceField("token_entropy", list[float], by_token=True),
    Signal("score", float, ("reward", "scores", "rewards")),
    Signal("logprob", float, ("mean_logprob", "avg_logprob")),
    Signal("certainty", float, ("self_certainty",)),
    Signal("grader_score", float, can_pick=False),
    Signal("forced", int, on_disk=np.int8, in_arrays=np.int8, blank=-1, can_pick=False),
    TraceField("doubt", str, imported=False),
    TraceField("graded_by", str, imported=False),
]
"""Every field, in the order of an export's columns."""
# fmt: on


def import_names() -> dict[str, tuple[str, ...]]:
    """For each field that an import reads, list the columns that may hold it, the best first."""
    return {
        field.name: field.aliases if field.name in field.aliases else (field.name, *field.aliases)
        for field in FIELDS
        if field.imported
    }


def all_signals() -> dict[str, Signal]:
    """Return the signals by name."""
    return {field.name: field for field in FIELDS if isinstance(field, Signal)}


def score_column(scorer: str) -> str:
    """Name the signal, and the column of an export, that holds a scorer's scores."""
    return f"score_{scorer}"


def is_score(name: str) -> bool:
    """Say whether a signal or a column holds scores: a scorer's, or the plain `score` of an import."""
    return re.fullmatch("score(_[A-Za-z0-9][A-Za-z0-9_-]{0,39})?", name) is not None


def cost_column(column: str) -> str:
    """Name the signal of a pool that holds the tokens which a scorer read, to give each trace this score."""
    return f"tokens_for_{column}"


def signal_named(name: str) -> Signal:
    """Return a signal of the table, or one of a scorer. Raises KeyError if there can be none such."""
    if name != "score" and is_score(name.removeprefix(cost_column(""))):
        # A product over many steps can be too small for float32.
        return Signal(name, float, in_arrays=np.float64, can_pick=is_score(name))
    return all_signals()[name]


def further_signals() -> dict[str, Signal]:
    """Return, by name, the signals that records hold in their `signals`."""
    return {name: signal for name, signal in all_signals().items() if not signal.is_attribute}


def as_attributes(values: Mapping[str, Any]) -> dict[str, Any]:
    """Arrange values by name as a record takes them: the further signals go together into `signals`."""
    further = further_signals()
    attributes = {name: value for name, value in values.items() if name not in further}
    return attributes | {"signals": {name: value for name, value in values.items() if name in further}}


def signals_by_row(columns: Mapping[str, np.ndarray], rows: int) -> Iterator[dict[str, float]]:
    """Turn arrays of further signals into the `signals` of each row, which hold only the known values."""
    table = further_signals()
    known = {name: table[name].unpack(array) for name, array in columns.items() if name in table}
    if not known:
        return map(dict, repeat((), rows))
    return (
        {name: value for name, value in zip(known, values, strict=True) if value is not None}
        for values in zip(*known.values(), strict=True)
    )


def signal_columns(rows: Iterable[Mapping[str, float]]) -> dict[str, np.ndarray]:
    """Turn the `signals` of each row into arrays to store. This is the reverse of `signals_by_row`."""
    rows, columns = list(rows), {}
    for name, signal in further_signals().items():
        column = signal.pack((row.get(name) for row in rows), signal.on_disk)
        if signal.is_worth_storing(column):
            columns[name] = column
    return columns
