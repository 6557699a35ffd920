"""Where the bytes of a sample file go."""

from tsbatch.store.hdf5 import opening
from tsbatch.store.sample_files import SampleFile


def stored_bytes(source: SampleFile) -> dict[str, int]:
    """Of each array in a whole file, compressed. The rest of the file is HDF5's own, and the provenance."""
    with opening(source.path) as file:
        return {name: array.id.get_storage_size() for name, array in file.items()}
