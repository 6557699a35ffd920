"""Run one engine in this process, under the watchdog."""

from collections.abc import Callable, Sequence

from tsbatch.control import Control, Interrupted
from tsbatch.runners.sampling.watchdog import watching
from tsbatch.stages.generate.sampling import LoadedModel, generate
from tsbatch.state.shards import Shard
from tsbatch.store.run import Run


class SingleEngine:
    """This samples with one engine on `gpus` GPUs, and keeps its model loaded from one call to the next."""

    def __init__(self, gpus: int, cores: int) -> None:
        self._loaded, self._cores = LoadedModel(gpus), cores

    def generate(
        self, run: Run, shards: Sequence[Shard], control: Control, more: Callable[[], Sequence[Shard]] = tuple
    ) -> None:
        """Draw what the shards lack. `more` gives further shards whenever the engine has room."""
        with watching(control, run.config.hang_seconds):
            try:
                generate(run, shards, self._loaded, control, self._cores, more)
            except Interrupted:
                raise
            except Exception:
                self.close()  # still watched, as a broken engine may hang here too
                raise

    def close(self) -> None:
        self._loaded.close()
