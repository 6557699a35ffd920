"""The source of an imported pair, which wants whatever it has taken in, and can draw nothing."""

import json
from contextlib import suppress
from functools import cached_property

from tsbatch.arms import in_order
from tsbatch.region import ANY_SAMPLE, Region
from tsbatch.state.source import Source
from tsbatch.store.imports import read_expected_files
from tsbatch.store.manifest import Drawing
from tsbatch.store.samples import stores_tokens
from tsbatch.store.samples.names import SampleFile, list_arms


class Imported(Source):
    """This source has traces that were drawn elsewhere."""

    is_drawn_here = False
    way_to_extract = "import them again with `--extract`"

    @cached_property
    def arms(self) -> list[str]:
        on_disk = list_arms(self.run.folder("samples", self.pair))
        return in_order({*on_disk, *(file.arm for file in self._expected_files)})

    @cached_property
    def _expected_files(self) -> list[SampleFile]:
        """List the sample files that the pair should have, whether they are on disk or not."""
        folder = self.run.folder("samples", self.pair)
        paths = map(folder.joinpath, read_expected_files(self.run, self.pair))
        return [file for path in paths if (file := SampleFile.parse(path.parent, path.name))]

    @cached_property
    def lost_files(self) -> list[SampleFile]:
        sound = {file.name for files in self.files.values() for file in files}
        return [file for file in self._expected_files if file.name not in sound]

    @property
    def wanted(self) -> dict[str, Region]:
        return {}

    @cached_property
    def without_files(self) -> dict[str, Region]:
        arms = in_order(file.arm for file in self.lost_files)
        return {arm: Region.of(file.block for file in self.lost_files if file.arm == arm) for arm in arms}

    @cached_property
    def absent(self) -> dict[str, Region]:
        return {arm: region for arm, region in self.without_files.items() if self._is_graded(arm)}

    def _is_graded(self, arm: str) -> bool:
        """Say whether the verdict files hold all traces of an arm's lost files."""
        if all(self.graded.was_made_from(file) for file in self.lost_files if file.arm == arm):
            return True
        # A verdict file of format 1 does not name its sample files, so only its count can tell.
        imported = sum(file.totals.traces for file in self._expected_files if file.arm == arm)
        return self.graded.counts[arm].sum() >= imported

    @property
    def absent_traces(self) -> int:
        return sum(file.totals.traces for file in self.lost_files if file.arm in self.absent)

    @cached_property
    def drawings(self) -> dict[str, Drawing]:
        changes = {"partial": True} if self.lacking else {}
        return {arm: self.recorded_drawing(arm).model_copy(update=changes) for arm in self.arms}

    def recorded_drawing(self, arm: str) -> Drawing:
        of_model = self.run.manifest.drawings.get(self.pair.model.label, {})
        return of_model.get(self.pair.dataset.label, {}).get(arm, Drawing())

    @property
    def most_traces(self) -> int:
        return self.totals.traces + self.absent_traces

    def sample_limit(self, arm: str) -> int:
        return ANY_SAMPLE

    def saved_and_wanted(self, arm: str) -> tuple[int, int]:
        return self.loose_traces(arm), self.loose_traces(arm)

    @property
    def stores_tokens(self) -> bool:
        return any(stores_tokens(file) for files in self.files.values() for file in files)

    @property
    def thinking_budgets(self) -> dict[str, int | None]:
        budgets = {}
        for arm in self.arms:
            with suppress(ValueError, TypeError, AttributeError):  # it may have no settings, or any text
                settings = json.loads(self.recorded_drawing(arm).settings or "")
                budget = (settings | (settings.get("arm") or {})).get("thinking_budget")
                budgets[arm] = None if budget is None else int(budget)
        return budgets

    @property
    def gap(self) -> str:
        return f"{self.pair} has lost {len(self.lost_files)} damaged file(s): import its samples again"

    @property
    def remedy(self) -> str:
        return "An import draws nothing: have the original run draw them, export it, and import that here."

    def way_to_raise(self, limit: int, wanted: int) -> str:
        setting = f"`max_tokens: {wanted}`" if wanted else "four times the `max_tokens`"
        return f"Draw the samples again with {setting}, and import them into a new run."
