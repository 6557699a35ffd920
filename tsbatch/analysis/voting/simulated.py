"""Prepares a run that was sampled in full, so that early exits can be simulated on it."""

from dataclasses import replace

import numpy as np

from tsbatch.analysis.selection import only_questions, plain_arms
from tsbatch.analysis.voting.rule import VotingRule, voting_rounds
from tsbatch.analysis.voting.savings import Baseline, voting_questions
from tsbatch.pool import Pool


class FullRun(Baseline):
    """A full run is a baseline with its traces: the pool, cut to the questions of the voting table.

    An unfinished run is taken as it stands. A run that itself stopped early is not `usable`.
    """

    def __init__(self, pool: Pool, rule: VotingRule, base_temperature: float | None) -> None:
        if (pool.planned != pool.n).any():
            pool = replace(pool, planned=pool.n)
        questions = voting_questions(pool, voting_rounds(pool, rule), base_temperature)
        self.usable = len(questions) > 0 and pool.stopping.is_in_full and len(plain_arms(pool)) > 0
        self.pool = only_questions(pool, questions)
        self.rounds = voting_rounds(self.pool, rule)
        super().__init__(self.pool, np.arange(len(questions)))
