"""Making a run from samples drawn elsewhere: read `rows`, `spool` them, build the `run`, and `merge`."""

from tsbatch.stages.importing.importer import Imported, import_samples
from tsbatch.stages.importing.rows import RowSettings
from tsbatch.stages.importing.run import Naming

__all__ = ["Imported", "Naming", "RowSettings", "import_samples"]
