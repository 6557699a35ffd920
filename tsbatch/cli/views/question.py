"""Shows one question of one pair, for `tsbatch show`: its answers, traces and figures."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path

from tsbatch.chain import Stage
from tsbatch.cli.output import say
from tsbatch.commands.lookup import FoundQuestion
from tsbatch.errors import WorkError
from tsbatch.marks import ENTROPY_MARKS, PARTIAL
from tsbatch.names import slug
from tsbatch.report.figures.picture import Picture
from tsbatch.report.folder import Folder
from tsbatch.report.pair import marks_of
from tsbatch.report.tables.table import Table
from tsbatch.report.words import NONE, arm_name, number, shortened
from tsbatch.state.pair import PairState
from tsbatch.store.pools import read_pool
from tsbatch.text import counted
from tsbatch.traces.reading import Trace

ANSWERS = 5


def marks(pair_state: PairState, traces: Sequence[Trace]) -> list[str]:
    """Return the names of the marks that warn a reader about these traces."""
    names = []
    if any(drawing.partial for drawing in pair_state.source.drawings.values()):
        names.append(PARTIAL.name)
    if pair_state.absent_traces:
        names.append("some traces are absent from samples/, and have no text")
    if mark := pair_state.source.stopping.mark:
        names.append(mark.name)
    kinds = {trace.entropy_kind for trace in traces}
    names += [mark.name for kind, mark in ENTROPY_MARKS.items() if kind in kinds]
    if any(trace.verdict is None for trace in traces):
        names.append("not verified")
    return names


def answers_table(traces: Sequence[Trace]) -> Table:
    """Make a row for each arm, from traces that come arm by arm. Answers that vote together count as one."""
    spellings = {
        trace.answer_class: trace.answer for trace in reversed(traces) if trace.answer_class is not None
    }
    rows = []
    for arm, group in groupby(traces, key=lambda trace: trace.arm):
        held = list(group)
        graded = [trace for trace in held if trace.verdict is not None]
        entropies = [trace.entropy for trace in held if trace.entropy is not None]
        correct = number(sum(bool(trace.correct) for trace in graded)) if graded else NONE
        entropy = number(sum(entropies) / len(entropies), ".3f") if entropies else NONE
        rows.append([arm, f"{correct} of {len(held):,}", entropy, _common_answers(graded, spellings)])
    return Table("", ["T", "Correct", "Entropy", "Answers"], rows, text_columns=4)


def _common_answers(traces: Sequence[Trace], spellings: Mapping[int, str | None]) -> str:
    """List the most common answers with their counts. The most common correct one is always among them."""
    tally: Counter[tuple[str | None, bool | None]] = Counter()
    for trace in traces:
        answer = trace.answer if trace.answer_class is None else spellings[trace.answer_class]
        tally[answer, trace.correct] += 1
    ranked = [key for key, _ in tally.most_common()]
    correct = [(answer, is_correct) for answer, is_correct in ranked if is_correct]
    shown = dict.fromkeys(ranked[:ANSWERS] + correct[:1])
    texts = []
    for answer, is_correct in shown:
        mark = " (correct)" if is_correct else ""
        texts.append(f"{shortened(answer or '(none)', 24)}{mark}: {tally[answer, is_correct]:,}")
    if rest := len(traces) - sum(tally[key] for key in shown):
        texts.append(f"others: {rest:,}")
    return " | ".join(texts)


def show_traces(found: FoundQuestion, pair_state: PairState, traces: Sequence[Trace], limit: int) -> None:
    """Print the first `limit` traces, each under its heading."""
    for trace in traces[:limit]:
        say(f"\n--- {_heading(trace)}\n{found.text(pair_state, trace) or '(no text)'}")
    if len(traces) > limit:
        say(
            f"\n{limit} of {len(traces):,} traces shown. Choose with --temperature, --sample, --right, "
            "--wrong or --limit."
        )
    elif not traces:
        say("\nNo trace matches.")
    say()


def _heading(trace: Trace) -> str:
    verdict = "not verified" if trace.verdict is None else trace.verdict.label.replace("_", " ")
    facts = [f"{arm_name(trace.arm)}, sample {trace.sample}: {verdict}"]
    if trace.detail:
        facts.append(shortened(trace.detail, 120))
    if trace.answer is not None:
        facts.append(f"answer {shortened(trace.answer, 60)}")
    if trace.doubt:
        facts.append(f"doubtful ({trace.doubt})")
    if trace.tokens is not None:
        facts.append(counted(trace.tokens, "token"))
    if trace.entropy is not None:
        facts.append(f"entropy {trace.entropy:.3f}")
    if trace.finish_reason == "length":
        facts.append("truncated")
    return ", ".join(facts)


def save_figures(pair_state: PairState, question_id: str, path: Path) -> Iterator[Path]:
    """Draw the question's Pass@K curves and its entropy, and yield the paths of the PDF files."""
    from tsbatch.report.figures.charts import entropy, questions

    if not pair_state.has_rows(Stage.AGGREGATE):
        raise WorkError(
            f"{pair_state.pair} has no results to draw. Run `tsbatch aggregate {pair_state.run.path}`."
        )
    pool = read_pool(pair_state.pool_path)
    question = pool.question_ids.index(question_id)
    names = [mark.name for mark in marks_of(pool)]
    place = "/".join(map(slug, (pool.model, pool.dataset, question_id)))
    for charts in (questions.one_question, entropy.by_temperature, entropy.histogram):
        for chart in charts(pool, question):
            picture = Picture(chart, place, {"model": pool.model, "dataset": pool.dataset}, names)
            Folder(path).save(picture)
            yield path / f"{picture.stem}.pdf"
