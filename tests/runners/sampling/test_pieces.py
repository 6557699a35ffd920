"""The list from which several engines take their work."""

import heapq
import random
from collections import Counter
from dataclasses import replace
from itertools import chain

import pytest

from tsbatch.region import Block, Region, members, span_mask
from tsbatch.runners.sampling.pieces import Pieces
from tsbatch.state.shards import Shard


def shard(arm, questions, samples):
    return Shard(f"m_{arm}", "m", arm, {"d": Region.of([Block(0, samples, span_mask(0, questions))])})


def random_shards(rng, early_exit):
    def region():
        starts = (rng.randrange(40) for _ in range(rng.randint(1, 3)))
        return Region.of(
            Block(at, at + rng.randint(1, 60), rng.getrandbits(rng.randint(1, 12)) | 2) for at in starts
        )

    return [
        Shard(
            "all arms" if early_exit == "vote" else arm,
            "m",
            arm,
            {name: region() for name in "de"[: rng.randint(1, 2)]},
            in_waves=bool(early_exit),
        )
        for arm in "abc"
    ]


def identities(shards):
    return [
        (name, question, shard.arm, sample)
        for shard in shards
        for name, region in shard.regions.items()
        for block in region
        for question in members(block.questions)
        for sample in range(block.start, block.stop)
    ]


@pytest.mark.parametrize(("early_exit", "kept_together"), [(None, 4), ("settled", 3), ("vote", 2)])
def test_every_trace_is_in_one_piece_and_what_a_rule_decides_on_stays_together(early_exit, kept_together):
    for seed in range(60):
        rng = random.Random(seed)
        shards = random_shards(rng, early_exit)
        pieces = Pieces(shards, rng.randint(1, 16))
        taken = [identities(piece.shards) for piece in iter(lambda p=pieces: p.take(0), None)]
        assert all(taken) and sorted(chain(*taken)) == sorted(identities(shards))
        owners = Counter(key for piece in taken for key in {trace[:kept_together] for trace in piece})
        assert set(owners.values()) == {1}


@pytest.mark.parametrize(
    ("arms", "questions", "samples"), [(1, 1, 4096), (1, 30, 1024), (8, 30, 128), (2, 500, 8)]
)
def test_engines_end_together_though_questions_and_gpus_differ(arms, questions, samples):
    for seed in range(10):
        rng = random.Random(seed)
        seconds = [rng.uniform(1, 2) for _ in range(questions)]
        slowness = [rng.uniform(1, 1.3) for _ in range(8)]
        pieces = Pieces([shard(str(arm), questions, samples) for arm in range(arms)], 8)
        free_at, count = [(0.0, engine) for engine in range(8)], 0
        while piece := pieces.take(free_at[0][1]):
            now, engine = free_at[0]
            work = sum((b.stop - b.start) * seconds[q] for b in piece.blocks for q in members(b.questions))
            heapq.heapreplace(free_at, (now + work * slowness[engine], engine))
            count += 1
        assert min(free_at)[0] > 0.85 * max(free_at)[0]
        assert count <= 10 * 8, "every piece makes a file"


def test_a_piece_that_failed_goes_to_one_other_engine_that_is_idle():
    pieces = Pieces([replace(shard("a", 1, 4), in_waves=True)], 3)
    pieces.give_back(pieces.take(0), failed_on=0)
    assert pieces.take(0) is None and pieces.take(1, is_idle=False) is None
    pieces.give_back(pieces.take(1), failed_on=1)
    assert pieces.take(2) is None and [piece.traces for piece in pieces.left] == [4]
