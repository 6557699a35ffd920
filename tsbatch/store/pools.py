"""Writes a pool to its file, and reads it back."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from tsbatch.pool import PADDINGS, Pool
from tsbatch.stopping import STOPPINGS
from tsbatch.store.hdf5 import get_raw, opening_derived, put, put_raw, replacing
from tsbatch.store.texts import TextGroups, Texts

_ARRAYS = ("n", "planned", "judged_stops", *PADDINGS)
_FACTS = ("model", "dataset", "entropy_kind", "partial", "mixes", "left_out", "in_doubt")


def write_pool(path: Path, pool: Pool) -> None:
    with replacing(path, "pool") as file:
        facts = {name: getattr(pool, name) for name in _FACTS}
        facts |= {"early_exit": pool.stopping.name, "settled": asdict(pool.stopping)}
        facts["signals"] = list(pool.signals)
        file.attrs["facts"] = np.bytes_(json.dumps(facts))
        for name, values in {**{name: getattr(pool, name) for name in _ARRAYS}, **pool.signals}.items():
            if values is not None:
                # A pool is a hundredth of its samples' size, and is read far more often.
                put_raw(file, name, values)
        Texts.of(pool.question_ids).write(file, "question_ids")
        Texts.of(pool.arms).write(file, "arms")
        answers = TextGroups.of(pool.answer_texts)
        answers.texts.write(file, "answer_texts")
        put(file, "first_answer_text", answers.first)


def read_pool(path: Path) -> Pool:
    with opening_derived(path) as file:
        arrays: dict[str, Any] = {name: get_raw(file, name) for name in _ARRAYS if name in file}
        facts = json.loads(file.attrs["facts"])
        facts["signals"] = {name: get_raw(file, name) for name in facts.get("signals", ())}
        facts["stopping"] = STOPPINGS[facts.pop("early_exit")](**facts.pop("settled", {}))
        return Pool(
            question_ids=list(Texts.read(file, "question_ids")),
            arms=list(Texts.read(file, "arms")),
            answer_texts=TextGroups(Texts.read(file, "answer_texts"), file["first_answer_text"][:]),
            **arrays,
            **facts,
        )
