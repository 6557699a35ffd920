"""Lists the columns of the result tables, and fills rows of them.

docs/results.md defines each column.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from tsbatch.analysis.tables.long import BLOCK_ROWS, LONG_TABLES, Columns, LongTable
from tsbatch.pool import Pool
from tsbatch.stopping import STOPPINGS, Stopping

Row = dict[str, Any]

_SOURCE: dict[str, type] = {"model": str, "dataset": str}
_MARKS: dict[str, type] = {"partial": bool, "early_exit": str}


def _of(kind: type, names: str) -> dict[str, type]:
    return dict.fromkeys(names.split(), kind)


_FAILURES = _of(int, "truncated no_answer timeout grader_error")
_DIFFERENCE = {
    "mix": str,
    **_of(int, "k questions"),
    **_of(float, "delta ci_low ci_high rerun_ci_low rerun_ci_high"),
    **_of(str, "outcome rerun_outcome"),
    **_of(float, "spread rerun_error"),
    "questions_needed": int,
}

COLUMNS: dict[str, dict[str, type]] = {
    "pass_at_k": {
        **_SOURCE,
        "temperature": str,
        "k": int,
        **_of(float, "pass_at_k ci_low ci_high"),
        "questions": int,
        **_of(float, "pass_at_k_final pass_at_k_judged"),
        "partial": bool,
        "pass_at_k_shared": float,
        "shared_questions": int,
        "early_exit": str,
    },
    "equal_budget": {
        **_SOURCE,
        **_DIFFERENCE,
        "samples_needed": int,
        **_of(float, "mix_pass_at_k base_pass_at_k base_temperature"),
        "mixed_temperatures": str,
        **_MARKS,
        "samples": int,
    },
    "overall": {"model": str, "datasets": str, **_DIFFERENCE, **_MARKS, **_of(int, "samples_needed samples")},
    "questions": {
        **_SOURCE,
        **_of(str, "question_id temperature"),
        **_of(int, "n c"),
        **_of(float, "entropy entropy_correct entropy_incorrect"),
        "entropy_kind": str,
        "planned": int,
        **_FAILURES,
        "mean_tokens": float,
        **_of(int, "c_final c_judged"),
        **_MARKS,
        "pass_at_1": float,
        "doubtful": int,
    },
    "summary": {
        **_SOURCE,
        **_of(float, "base pass_all delta delta_null"),
        **_of(float, "equal_budget_delta equal_budget_ci_low equal_budget_ci_high preference_p"),
        "base_temperature": float,
        **_of(int, "questions questions_total samples"),
        **_of(int, "equal_budget_k equal_budget_questions equal_budget_carriers"),
        "equal_budget_outcome": str,
        "preference_questions": int,
        **_FAILURES,
        **_of(float, "pass_all_upper avg avg_final base_final pass_all_final"),
        **_of(float, "base_judged pass_all_judged delta_judged equal_budget_delta_judged"),
        **_of(float, "equal_budget_ci_low_judged equal_budget_ci_high_judged"),
        "unjudged": int,
        **_MARKS,
        **_of(str, "mixed_temperatures sparse_arms left_out_arms"),
        "questions_needed": int,
        "sharp_k": int,
        **_of(float, "sharp_delta sharp_ci_low sharp_ci_high"),
        "sharp_outcome": str,
        "samples_needed": int,
        **_of(float, "settled_samples_saved settled_tokens_saved"),
        **_of(int, "doubtful doubtful_not_correct solved_in_doubt"),
        **_of(float, "avg_by_rules pass_all_by_rules"),
        "solved_by_model_alone": int,
    },
    "voting": {
        **_SOURCE,
        **_of(float, "base pass_all ours samples_saved tokens_saved"),
        **_of(int, "exited exited_wrong questions undecided"),
        **_of(float, "base_temperature tau_intra tau_cross"),
        "min_rounds": int,
        "voting_temperatures": str,
        **_of(float, "samples_really_saved tokens_really_saved"),
        **_of(float, "base_judged pass_all_judged ours_judged"),
        **_MARKS,
        "vote_accuracy": float,
    },
    "exits": {
        **_SOURCE,
        "question_id": str,
        "exit_round": int,
        "answer": str,
        "correct": bool,
        **_of(int, "last_round drawn"),
        **_of(bool, "solved undecided"),
        **_MARKS,
    },
    "suspects": {**_SOURCE, **_of(str, "kind severity cause fix"), "partial": bool},
    "picks": {
        **_SOURCE,
        **_of(str, "temperature method"),
        **_of(int, "k questions"),
        **_of(float, "accuracy ci_low ci_high samples tokens delta delta_ci_low delta_ci_high"),
        **_of(float, "pass_at_k scorer_tokens"),
        **_MARKS,
    },
    "scorers": {
        **_SOURCE,
        **_of(str, "temperature scorer"),
        "questions": int,
        **_of(float, "auc ci_low ci_high unscored"),
        **_MARKS,
    },
    "diversity": {
        **_SOURCE,
        "temperature": str,
        **_of(int, "k questions"),
        **_of(float, "distinct_answers answer_entropy pass_hat_k pass_hat_k_ci_low pass_hat_k_ci_high"),
        **_MARKS,
    },
    "token_budget": {
        **_SOURCE,
        "temperature": str,
        "max_tokens": int,
        **_of(float, "pass_at_1 pass_at_n truncated tokens"),
        **_of(int, "n questions"),
        **_MARKS,
    },
}
for _name in COLUMNS.keys() - {"suspects"}:  # a doubt reaches every file that holds a figure
    COLUMNS[_name]["in_doubt"] = str


def rows(table: str, pool: Pool, length: int, values: Mapping[str, Any]) -> Any:
    """Build `length` rows of plain Python values, with the table's columns in order.

    Each of `values` is an array or list with one entry a row, or one value for all rows. NaN, None and a
    column that is left out become None. The result is a list, or a `LongTable` for one of `LONG_TABLES`.
    """
    columns = COLUMNS[table]
    if unknown := values.keys() - columns.keys():
        raise KeyError(f"{table} has no column {sorted(unknown)}")
    source = {"model": pool.model, "dataset": pool.dataset, "in_doubt": " ".join(pool.in_doubt) or None}
    values = {**source, "partial": pool.partial, "early_exit": pool.early_exit, **values}

    def block(start: int) -> Columns:
        part = range(length)[start : start + BLOCK_ROWS]
        return {name: _column(values.get(name), kind, part) for name, kind in columns.items()}

    found = LongTable(tuple(partial(block, start) for start in range(0, length, BLOCK_ROWS)), length)
    return found if table in LONG_TABLES else list(found)


def _column(values: Any, kind: type, part: range) -> list[Any]:
    if not (isinstance(values, list) or np.ndim(values)):
        return _column([values], kind, range(1)) * len(part)
    values = values[part.start : part.stop]
    if isinstance(values, np.ndarray) and kind is not str and values.dtype.kind in "biuf":
        is_known = values == values
        return np.where(is_known, np.where(is_known, values, 0).astype(kind), np.array(None)).tolist()
    return [None if value is None or value != value else kind(value) for value in values]


def stopping_of(row: Row) -> Stopping:
    """Return the kind of stopping that a row names. A row does not have the numbers of its rule."""
    return STOPPINGS[row.get("early_exit")]()
