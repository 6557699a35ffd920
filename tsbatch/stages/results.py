"""The last step: join every pair's rows into results/, and write the report."""

from typing import Any

from tsbatch.analysis.columns import COLUMNS
from tsbatch.formats import write_rows
from tsbatch.stages.control import NotReady
from tsbatch.stages.survey import Survey
from tsbatch.store.files import FORMAT, DamagedFile, read_json
from tsbatch.store.results import outdate_index, update_index

Tables = dict[str, list[dict[str, Any]]]


def current_tables(survey: Survey) -> Tables:
    """The rows of every pair whose rows are up to date; a table without any is left out."""
    tables: Tables = {}
    for progress in survey.progress.values():
        for stage in filter(progress.has_rows, ("aggregate", "vote")):
            path = progress.rows_path(stage)
            if (content := read_json(path)) is None:
                path.unlink(missing_ok=True)
                raise DamagedFile(f"{path} is damaged or gone. Run `tsbatch resubmit` to make it again.")
            for name, rows in content["tables"].items():
                tables.setdefault(name, []).extend(rows)
    return tables


def join_tables(survey: Survey) -> Tables:
    """Write the tables, and delete those that no pair has current rows for."""
    tables, folder = current_tables(survey), survey.run.results
    outdate_index(survey.run, survey.results_digest)
    for name, columns in COLUMNS.items():
        if name in tables:
            stamped = (row | {"format": FORMAT} for row in tables[name])
            write_rows(folder / f"{name}.csv", stamped, columns | {"format": int})
        else:
            (folder / f"{name}.csv").unlink(missing_ok=True)
    files = [f"{name}.csv" for name in tables]
    update_index(survey.run, tables=survey.results_digest, files=files, missing=survey.gaps())
    return tables


def report(survey: Survey) -> None:
    """Of the pairs that have results. One that cannot finish holds back no other."""
    from tsbatch.report.write import remove_report, write_report  # matplotlib is slow to import

    tables = join_tables(survey)
    if "voting" not in tables:
        remove_report(survey.run)
        raise NotReady("No model and data set has results yet.")
    write_report(survey.run, list(survey.progress.values()), tables, survey.gaps())
    update_index(survey.run, report=survey.results_digest)
