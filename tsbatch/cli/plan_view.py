"""`tsbatch launch --dry-run`."""

from tsbatch.cli.output import say, show_table
from tsbatch.plan import Shard
from tsbatch.schedule.submit import Submitted
from tsbatch.stages.survey import Survey


def show_plan(survey: Survey, submitted: Submitted | None) -> None:
    units = survey.unfinished("generate")
    say("\n".join(["Shards to sample:", *(_line(shard) for unit in units for shard in unit.shards)]))
    for job, script in zip(submitted.jobs, submitted.scripts, strict=True) if submitted else ():
        say(f"\n# ---- {job.job_id}: {job.stage}, {len(job.tasks)} task(s) ----")
        if job.stage == "advance":
            say("# Submitted first; scontrol then makes it start after the others, not by the clock.")
        say(script)
    rows = []
    for model in survey.run.config.models:
        datasets, mine = survey.of_model(model.label).values(), [u for u in units if u.model == model.label]
        questions = sum(progress.questions.bit_count() for progress in datasets)
        counts = next(iter(datasets)).pair.counts
        numbers = (
            questions,
            len(counts),
            questions * sum(counts.values()),
            sum(u.traces for u in mine),
            len(mine),
        )
        rows.append([model.label, *(f"{number:,}" for number in numbers)])
    show_table("Plan", ["model", "questions", "temperatures", "samples", "to draw now", "shards"], rows)
    say(f"\n{len(units):,} shard(s), {sum(unit.traces for unit in units):,} samples to draw.")
    for note in submitted.notes if submitted else ():
        say(note)
    say("Dry run: nothing was fetched, written or submitted. `tsbatch doctor` checks the rest.")


def _line(shard: Shard) -> str:
    blocks = [block for region in shard.regions.values() for block in region]
    first, end = min(block.start for block in blocks), max(block.stop for block in blocks)
    traces = f"{shard.traces:,} traces of {', '.join(shard.regions)}"
    return f"  {shard.name}  T={shard.arm}  samples {first}-{end - 1}  {traces}"
