"""An import makes a run from samples drawn elsewhere.

Its steps are `rows` (with `logs` and `asked`), `spool`, `run` (with `joining` and `matching`) and `merge`.
"""

from tsbatch.exchange.importing.importer import ImportOutcome, import_samples
from tsbatch.exchange.importing.rows import RowSettings
from tsbatch.exchange.importing.run import Naming

__all__ = ["ImportOutcome", "Naming", "RowSettings", "import_samples"]
