import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tsbatch.region import Block, Region, span_mask
from tsbatch.state.shards import Shard, ShardCutter, shards_per_engine, traces_per_shard
from tsbatch.store.samples.names import Totals

quick = settings(derandomize=True, deadline=None, max_examples=200)


@quick
@given(
    masks=st.lists(st.integers(1, 2**12 - 1), min_size=1, max_size=3),
    samples=st.integers(1, 300),
    budget=st.integers(1, 3000),
    step=st.none() | st.integers(1, 200),
)
def test_shards_hold_each_wanted_trace_once(masks, samples, budget, step):
    questions = {f"d{i}": mask for i, mask in enumerate(masks)}
    wanted = {name: Region.of([Block(0, samples, mask)]) for name, mask in questions.items()}
    shards = list(ShardCutter("m", questions, budget, step).shards("0.6", wanted))
    assert len({shard.name for shard in shards}) == len(shards)
    assert sum(shard.traces for shard in shards) == sum(region.traces for region in wanted.values())
    for name, region in wanted.items():
        assert Region.of(block for shard in shards for block in shard.regions.get(name, ())) == region
    for shard in shards[:20]:
        assert shard.traces <= max(budget, step or 0)
        assert Shard.from_json(shard.to_json()) == shard
        for start, stop, _ in (block for region in shard.regions.values() for block in region):
            assert stop - start <= (step or samples)


def test_shard_samples_gives_one_task_for_each_range_of_all_data_sets():
    questions = {"a": span_mask(0, 3), "b": span_mask(0, 2)}
    wanted = {name: Region.of([Block(0, 10, mask)]) for name, mask in questions.items()}
    shards = list(ShardCutter("m", questions, 10_000, 4).shards("0.6", wanted))
    assert [(shard.name, shard.traces) for shard in shards] == [
        ("m_T0.6_s0-4", 20),
        ("m_T0.6_s4-8", 20),
        ("m_T0.6_s8-10", 10),
    ]


@pytest.mark.parametrize("counts", [[1], [30, 7, 2]])
@pytest.mark.parametrize("samples", [1, 100, 1024])
@pytest.mark.parametrize("budget", [90, 1900, 10**6])
def test_shards_in_waves_hold_whole_cells_and_are_no_more_than_those_of_a_full_run(counts, samples, budget):
    questions = {f"d{number}": span_mask(0, count) for number, count in enumerate(counts)}
    wanted = {name: Region.of([Block(0, samples, mask)]) for name, mask in questions.items()}
    cutter = ShardCutter("m", questions, budget)
    shards = list(cutter.shards_in_waves({"0.6": samples}))
    assert len({shard.name for shard in shards}) == len(shards) <= len(list(cutter.shards("0.6", wanted)))
    assert sum(shard.traces for shard in shards) == samples * sum(counts)
    for name, region in wanted.items():
        blocks = [block for shard in shards for block in shard.regions.get(name, ())]
        assert Region.of(blocks) == region and {block[:2] for block in blocks} == {(0, samples)}
    assert Shard.from_json(shards[0].to_json()) == shards[0]


def test_a_default_shard_is_worth_the_start_of_the_fastest_engine():
    assert traces_per_shard(3600, 100) * 100 / 100_000 == 600
    assert traces_per_shard(600, 100) * 100 / 100_000 == 300  # but still half of the time limit
    assert traces_per_shard(4 * 3600, 4096) == 2 * 3600 * 5000 // 4096


def test_an_engine_gets_several_shards_once_they_are_known_to_be_quick():
    fast, slow = Totals(1000, 100_000, 1000), Totals(100, 100_000, 20_000)
    assert shards_per_engine(30_000, [fast, Totals()], 3600) == 20
    assert shards_per_engine(30_000, [fast], 240) == 4
    assert shards_per_engine(1000, [fast, slow], 3600) == 3
    assert shards_per_engine(30_000, [fast, slow], 3600) == 1
    assert shards_per_engine(30_000, [Totals(10, 1000, 10)], 3600) == shards_per_engine(1, [], 3600) == 1
