"""Lays out the section for those who reproduce the paper, in the paper's own words."""

from collections.abc import Sequence

from tsbatch.report.figures.picture import Picture
from tsbatch.report.page.views import IN_THE_PAPER, Topic
from tsbatch.report.pair import ReportedPair
from tsbatch.report.tables import of_run
from tsbatch.report.tables.table import Table

FIGURES = {
    "negative-log-pass-at-k": "Figure 1b",
    "solvability": "Figure 1c",
    "one-against-mix": "Figure 1d",
    "question-pass-at-k": "Figure 2a",
    "preferred-temperatures": "Figure 2b",
    "pass-at-k": "Figure 2c",
    "avg-at-n": "Figure 2d",
    "two-temperatures": "Figures 3a, 3b",
    "k-against-t": "Figure 3c",
    "against-reference": "Figure 3d",
    "easy-question-entropy": "Figure 4a",
    "medium-question-entropy": "Figure 4b",
    "hard-question-entropy": "Figure 4c",
    "entropy": "Figure 4d",
    "easy-question-entropy-histogram": "Figure 5a",
    "hard-question-entropy-histogram": "Figure 5b",
    "smallest-subset": "Figure 5c",
    "evictions": "Section 5.2",
}
"""The paper's number for each of our charts that it has."""


def paper_topic(pairs: Sequence[ReportedPair], pictures: Sequence[Picture]) -> Topic:
    """Gather the paper's Tables 1 and 2, and a list of where its figures are among `pictures`."""
    summary, voting = [pair.row for pair in pairs], [pair.row | pair.voting for pair in pairs]
    first = {picture.chart.name: picture for picture in reversed(pictures)}
    found = [(number, first[name]) for name, number in FIGURES.items() if name in first]
    figures = Table(
        "The paper's figures",
        [IN_THE_PAPER, "Here", "Files"],
        [[number, picture.chart.title, picture.chart.name] for number, picture in found],
        "A link leads to the first model and data set that has the figure." if len(pairs) > 1 else "",
        text_columns=3,
        places=[picture.stem for _, picture in found],
    )
    text = "The paper is arXiv 2510.02611, on scaling a model's samples across temperatures."
    return Topic(
        "paper",
        "Reproducing the paper",
        "Its Tables 1 and 2, and its figures",
        (),
        [of_run.table_1(summary), of_run.table_2(voting), figures],
        text,
    )
