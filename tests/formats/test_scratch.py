import random

from tsbatch.formats.scratch import ScratchList


def test_a_scratch_list_reads_as_a_list_while_it_grows():
    rng, scratch, plain = random.Random(0), ScratchList(), []
    for number in range(300):
        plain.append((number, "x" * rng.choice([0, 10, 5000, 200_000])))
        scratch.append(plain[-1])
        for place in (rng.randrange(len(plain)), -1, 0):
            assert scratch[place] == plain[place]
    assert (len(scratch), list(scratch)) == (300, plain)
