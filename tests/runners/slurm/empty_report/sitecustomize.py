"""With this folder on PYTHONPATH, the report is an empty page. Drawing it costs more than all other jobs."""

import sys
from types import SimpleNamespace

sys.modules["tsbatch.report.write"] = SimpleNamespace(
    write_report=lambda run, *_, **options: (run.results / "report.html").write_text("")
)
