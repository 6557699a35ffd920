"""By default no question exits on its first few traces."""

import numpy as np

import tsbatch


def test_with_eight_rounds_a_question_exits_on_four_traces_unless_told_otherwise():
    unanimous = np.zeros((1, 1, 8), int)
    assert tsbatch.vote(unanimous).round.tolist() == [4]
    assert tsbatch.vote(unanimous, min_rounds=1).round.tolist() == [1]
    assert tsbatch.vote(unanimous[..., :3]).round.tolist() == [0]
