"""Says how far another seed would move a difference in Pass@K, on the very same questions."""

import numpy as np

from tsbatch.analysis.footing import reached_by_most
from tsbatch.analysis.intervals import Difference, paired_difference
from tsbatch.analysis.passk.cells import Cells, Indices

LARGEST_STEP = 0.01
"""A K above a quarter of a cell gets an interval only if one trace moves the difference by less than this."""


def differences_by_k(
    cells: Cells, ours: Indices, theirs: Indices, ks: np.ndarray, gains: np.ndarray
) -> list[Difference]:
    """Summarise `gains[question, K]` at each K, with both intervals. See `rerun_errors`."""
    errors = rerun_errors(cells, ours, theirs, ks, gains)
    samples = None if cells.enough.any() else int(reached_by_most(cells.at(theirs).size.min(axis=1)))
    return [paired_difference(column, error, samples) for column, error in zip(gains.T, errors, strict=True)]


def rerun_errors(
    cells: Cells, ours: Indices, theirs: Indices, ks: np.ndarray, gains: np.ndarray
) -> np.ndarray:
    """Compute the standard error, over seeds, of the mean of `gains[question, K]`. The result has shape [K].

    `gains` is Pass@K split over the arms `ours`, minus Pass@K split over `theirs`. They may share arms.

    A gain's variance is its expected square minus the square of its expectation. The first is estimated by
    its square, and the second without bias by the chances that two sets of K traces both miss. That takes
    twice a side's share of K from each cell. The error is NaN unless nine in ten questions have so many. For
    the others nothing is subtracted, which can only overstate their variance.

    That estimate is too small when a rare event has not happened, so three guards raise it. A cell that is
    solved once in a thousand often shows no correct trace and no variance: the error is at least what one
    such trace would gain. A few questions often carry the variance: the largest counts one and a half times.
    And an easy cell that settles in its first wave often shows no wrong trace, or a hard one stops early by
    luck: where cells settle, the variance is at least half the square of a correct trace's weight in them.
    """
    questions = len(gains)
    sides = [(ks / len(side), cells.at(side).size.min(axis=1)) for side in (ours, theirs)]
    # The largest share of a usual cell that one set of K takes. It is also what a first correct trace gains.
    share = np.max([np.ceil(taken) / reached_by_most(sizes) for taken, sizes in sides], axis=0)
    given = (share <= 1 / 4) | ((share <= 1 / 2) & (share / questions <= LARGEST_STEP))
    errors = np.full(len(ks), np.nan)
    if given.any():
        ks = ks[given]
        squared_truth = cells.both_miss(ours, ours, ks) + cells.both_miss(theirs, theirs, ks)
        squared_truth -= 2 * cells.both_miss(ours, theirs, ks)
        variances = gains[:, given] ** 2 - np.nan_to_num(squared_truth)
        variance = np.maximum(variances.sum(axis=0), 0) + np.maximum(variances.max(axis=0), 0) / 2
        if (enough := cells.at([*ours, *theirs]).enough).any():
            variance = np.maximum(variance, 1 / enough[enough > 0].min() ** 2 / 2)
        one_trace = np.max([share, *(taken / sizes.min() for taken, sizes in sides)], axis=0)
        errors[given] = np.maximum(np.sqrt(variance), one_trace[given]) / questions
    return errors
