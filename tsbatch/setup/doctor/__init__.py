"""The doctor checks all that can fail before a GPU hour is spent. A failure skips only what needs it."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tsbatch.config.load import load_config
from tsbatch.config.profile import Profile
from tsbatch.config.schema import Config
from tsbatch.config.yaml_document import Document
from tsbatch.errors import InputError
from tsbatch.runners.profiles import choose_profile, split_assignments
from tsbatch.setup.doctor.finding import Finding, Level, failed, ok, skipped
from tsbatch.setup.doctor.inputs import check_inputs, check_keys
from tsbatch.setup.doctor.job_python import check_pythons
from tsbatch.setup.doctor.probe import probe_models
from tsbatch.setup.doctor.site import check_site
from tsbatch.setup.doctor.storage import check_disk, nearest_folder
from tsbatch.stages.prepare.weights import finished_without_folder
from tsbatch.text import counted

__all__ = ["Doctor", "Finding", "Level"]


class Doctor:
    """A doctor checks one config with one profile. It fetches what a launch would, and changes no run."""

    def __init__(
        self, config_path: Path, cluster: str | None, assignments: Sequence[str], run_dir: Path | None
    ) -> None:
        """Without `run_dir`, it checks a new run in the working directory."""
        self.config_path, self.cluster = config_path, cluster
        self.of_config, self.of_profile = split_assignments(assignments)
        self.run_dir = run_dir or Path(f".tsbatch-{secrets.token_hex(4)}").absolute()
        self.config: Config | None = None
        self.profile: Profile | None = None

    def check(self, will_probe: bool = False) -> Iterator[Finding]:
        """Yield each finding as it is made. It submits nothing."""
        document = Document(str(self.config_path), {})
        try:
            deleted = finished_without_folder(self.run_dir)
            self.config, document = load_config(self.config_path, self.of_config, deleted)
            sizes = counted(len(self.config.models), "model"), counted(len(self.config.datasets), "data set")
            yield ok("config", f"{self.config_path}: {sizes[0]}, {sizes[1]}")
        except InputError as error:
            yield failed("config", error)
        knows_where = True
        try:
            self.profile = choose_profile(self.cluster, self.run_dir, self.of_profile)
            where = self.cluster or "the run's own"
            yield ok("profile", where if self.profile else "none: the run is local")
        except InputError as error:
            knows_where = False
            yield failed("profile", error)

        run = None
        if self.config:
            run = yield from check_inputs(self.config, document, self.run_dir, self.profile)
            yield from check_keys(self.config)
        else:
            yield skipped("inputs", "Questions, models and engines need a sound config.")
        if self.profile:
            yield from check_site(self.profile, self.config, run, self.run_dir)
        yield check_disk(run) if run else skipped("disk", "The estimate needs the questions and models.")
        if knows_where:
            yield from check_pythons(self.config, run, self.profile, nearest_folder(self.run_dir), will_probe)

    def probe(self, say: Callable[[str], None]) -> Iterator[Finding]:
        """Run one tiny real job for each model, after a `check` without failures. `say` hears of the wait."""
        assert self.config
        return probe_models(self.config, self.profile, nearest_folder(self.run_dir), say)
