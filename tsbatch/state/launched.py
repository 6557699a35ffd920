"""The source of a launched pair, whose config says which traces are wanted."""

import json
from collections.abc import Iterable
from functools import cached_property, reduce
from operator import or_
from typing import Any

from tsbatch.config.pairs import PairSettings, possible_engines
from tsbatch.config.schema import ModelConfig
from tsbatch.names import digest
from tsbatch.region import Block, Region, members
from tsbatch.state.graded import VerdictFile
from tsbatch.state.source import Source
from tsbatch.state.wave_rules import rule_of
from tsbatch.state.waves import Waves
from tsbatch.stopping import Stopping, common_stopping
from tsbatch.store.manifest import Drawing
from tsbatch.store.samples.names import held_by

_LONGEST_SETTING = 48
"""Every row of an export has the settings, so a longer one is given by its start and a digest."""


class Launched(Source):
    """This source draws its traces from a model."""

    is_drawn_here = True
    way_to_extract = "set `extract`"

    @cached_property
    def arms(self) -> list[str]:
        return list(self.pair.counts)

    def _first(self, samples: int) -> Region:
        """Return so many first traces of every question."""
        return Region.of([Block(0, samples, self.questions)])

    @cached_property
    def waves(self) -> Waves | None:
        if (rule := rule_of(self.pair, self.run.manifest.rounds_floor)) is None:
            return None
        by_model = [self.pair.dataset.grader.identity] if self.pair.dataset.grader else []
        basis = digest(self.grader_digest, self.record.digest, *range(self.raises), *by_model)
        return Waves.load(self.run.folder("pools", self.pair), rule, basis)

    def after_replay(self) -> Source:
        return Launched(self.run, self.pair, self._listed) if self.waves else self

    @cached_property
    def wanted(self) -> dict[str, Region]:
        if self.waves is None:
            return {arm: self._first(count) for arm, count in self.pair.counts.items()}
        wanted = {arm: self.waves.wanted(arm, members(self.questions)) for arm in self.arms}
        # A model whose files are gone cannot be topped up. Its pool is then partial, as that of an import.
        for arm in () if self.model_record.has_weights else self.arms:
            if top_up := wanted[arm] - held_by(self.files[arm]) - self._first(self.waves.rule.first_wave):
                wanted[arm] -= top_up - self.graded.region(arm)
        return wanted

    @property
    def lacks_only_top_ups(self) -> bool:
        """Say whether every cell has been drawn to a stop, though other verdicts may have moved it since."""
        if self.waves is None:
            return not self.lacking
        return not any(left & self._first(self.waves.rule.first_wave) for left in self.lacking.values())

    @cached_property
    def open_cells(self) -> dict[str, Region]:
        if self.waves is None:
            return self.missing
        rule, masks = self.waves.rule, {arm: region.questions for arm, region in self.missing.items()}
        if masks and not rule.stops_cells_alone:
            masks = dict.fromkeys(rule.counts, reduce(or_, masks.values()))
        return {
            arm: left
            for arm, questions in masks.items()
            if (left := Region((Block(0, rule.counts[arm], questions),)) - held_by(self.files[arm]))
        }

    @cached_property
    def absent(self) -> dict[str, Region]:
        if not (self.missing or self.waves) or not self.graded.files:
            return {}
        absent = {}
        for arm, count in self.pair.counts.items():
            # Where a part lies, the traces are being drawn again, and the two draws must not be mixed.
            on_disk = Region.of(file.block for file in self.files[arm])
            if left := (self.graded.region(arm) & self._first(count)) - on_disk:
                absent[arm] = left
        return absent

    @property
    def absent_traces(self) -> int:
        return sum(
            (self.missing[arm] & left).traces for arm, left in self.absent.items() if arm in self.missing
        )

    @property
    def without_files(self) -> dict[str, Region]:
        return self.missing

    def last_copies(self, files: Iterable[VerdictFile]) -> list[VerdictFile]:
        def holds_the_last_copy(file: VerdictFile, arm: str) -> bool:
            left_out = file.region(arm) - self._first(self.pair.counts.get(arm, 0))
            return bool(left_out and left_out - held_by(self.list_files(arm)[0]))

        return [file for file in files if any(holds_the_last_copy(file, arm) for arm in file.contents.arms)]

    @cached_property
    def drawings(self) -> dict[str, Drawing]:
        rule = common_stopping([self.pair.config.stopping, *self._earlier_stoppings()])
        return {
            arm: Drawing.by_rule(
                rule,
                count,
                partial=bool(self.lacking),
                left_out="unfinished" if self._is_being_continued(arm) else None,
            )
            for arm, count in self.pair.counts.items()
        }

    def _earlier_stoppings(self) -> list[Stopping]:
        """List the rules of earlier launches that may have stopped a cell which has yet to be filled in."""
        earlier = self.model_record.earlier_exits.get(self.pair.dataset.label, ())
        begun = Region()
        for arm, left in self.lacking.items() if earlier else ():
            held = held_by(self.files[arm]) | self.absent.get(arm, Region())
            questions = reduce(or_, (file.block.questions for file in self.files[arm]), held.questions)
            begun |= left.within(Block(0, self.pair.counts[arm], questions))
        return [each.rule for each in earlier if begun & self._first(each.planned_samples or 0)]

    def _is_being_continued(self, arm: str) -> bool:
        """Say whether an arm lacks traces only because they are long, and go on under a raised limit."""
        left = self.lacking.get(arm, Region())
        return any(file.is_outgrown and left.within(file.block) for file in self.files[arm])

    def recorded_drawing(self, arm: str) -> Drawing:
        fixed = dict(self.model_record.fixed_settings[self.pair.dataset.label])
        # Runs that differ only in their seed are the very ones that can be pooled.
        del fixed["seed"]
        fixed |= {"arm": fixed.pop("schedules").get(arm), "revision": self.model_record.revisions}
        usual = vars(PairSettings(max_tokens=0)) | ModelConfig(id="-").model_dump(exclude_none=True)
        settings = {
            name: _shortened(value)
            for name, value in sorted(fixed.items())
            if value not in (None, [], {}, usual.get(name))
        }
        return self.drawings[arm].model_copy(update={"settings": json.dumps(settings, ensure_ascii=False)})

    @property
    def most_traces(self) -> int:
        return self.record.count * sum(self.pair.counts.values())

    def sample_limit(self, arm: str) -> int:
        return self.pair.counts[arm]

    def saved_and_wanted(self, arm: str) -> tuple[int, int]:
        wanted = self.wanted[arm].traces
        return min(wanted, wanted - self.missing.get(arm, Region()).traces + self.loose_traces(arm)), wanted

    @property
    def stores_tokens(self) -> bool:
        return self.pair.settings.store_tokens

    @property
    def max_tokens(self) -> int | None:
        return None if (limit := self.pair.settings.max_tokens) == "auto" else limit

    @property
    def thinking_budgets(self) -> dict[str, int | None]:
        return {arm: self.pair.arm(arm).thinking_budget for arm in self.arms}

    @property
    def gap(self) -> str:
        lacking = sum(max(1, left.traces - self.loose_traces(arm)) for arm, left in self.lacking.items())
        wanted = sum(region.traces for region in self.wanted.values())
        count = f"{lacking:,} of {wanted:,} traces"
        if self.waves:  # a cell that has not stopped may need any number of waves
            count = f"at least {lacking:,} traces, and has {self.totals.traces + self.absent_traces:,}"
        return f"{self.pair} lacks {count}, at T = {', '.join(self.lacking)}"

    @property
    def remedy(self) -> str:
        if self.model_record.has_weights:
            return "`tsbatch resubmit` draws what is missing."
        return "The model's files are gone. Put them back and launch again, to draw what is missing."

    def way_to_raise(self, limit: int, wanted: int) -> str:
        pair = self.pair
        if context := self.run.manifest.context_length(pair.model):
            room = context - self.model_record.longest_prompts.get(pair.dataset.label, 0)
            if room <= limit or pair.settings.max_tokens == "auto":
                return (
                    f"They fill the context of {context:,} tokens: lengthen it, or set a `thinking_budget`."
                )
            wanted = min(wanted, room)
        if all(engine.continues for engine in possible_engines(pair.model)):
            return f"Set `max_tokens: {wanted}` and launch again, which continues only the truncated traces."
        return f"Set `max_tokens: {wanted}`, and launch into a new run."


def _shortened(value: Any) -> Any:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)
    return value if len(text) <= _LONGEST_SETTING else f"{text[:24]}... {digest(text)[:12]}"
