"""Prints the shards and scripts of `tsbatch launch --dry-run`."""

from tsbatch.chain import Stage
from tsbatch.cli.output import say, show_table
from tsbatch.runners.slurm.submit import Submitted
from tsbatch.state.run import RunState
from tsbatch.state.shards import Shard


def show_plan(run_state: RunState, submitted: Submitted | None) -> None:
    items = run_state.unfinished(Stage.GENERATE)
    say("\n".join(["Shards to sample:", *(_line(shard) for item in items for shard in item.shards)]))
    for job, script in zip(submitted.jobs, submitted.scripts, strict=True) if submitted else ():
        say(f"\n# ---- {job.job_id}: {job.stage}, {len(job.tasks)} task(s) ----")
        if job.stage == Stage.ADVANCE:
            say("# Submitted first; scontrol then makes it start after the others, not by the clock.")
        say(script)
    rows = []
    for model in run_state.run.config.models:
        pairs = run_state.of_model(model.label).values()
        own_items = [item for item in items if item.model == model.label]
        questions = sum(pair_state.questions.bit_count() for pair_state in pairs)
        counts = next(iter(pairs)).pair.counts
        numbers = (
            questions,
            len(counts),
            questions * sum(counts.values()),
            sum(item.traces for item in own_items),
            len(own_items),
        )
        rows.append([model.label, *(f"{number:,}" for number in numbers)])
    show_table("Plan", ["model", "questions", "temperatures", "samples", "to draw now", "shards"], rows)
    at_most = "at most " if any(item.shards[0].in_waves for item in items) else ""
    say(f"\n{len(items):,} shard(s), {at_most}{sum(item.traces for item in items):,} samples to draw.")
    if any(pair_state.is_sampled for pair_state in run_state.to_replay.values()):
        say("Early exit may ask for more, once `aggregate` has replayed its rule on the traces on disk.")
    for note in submitted.notes if submitted else ():
        say(note)
    say("Dry run: nothing was fetched, written or submitted. `tsbatch doctor` checks the rest.")


def _line(shard: Shard) -> str:
    blocks = [block for region in shard.regions.values() for block in region]
    first, end = min(block.start for block in blocks), max(block.stop for block in blocks)
    traces = f"{shard.traces:,} traces of {', '.join(shard.regions)}"
    return f"  {shard.name}  T={shard.arm}  samples {first}-{end - 1}  {traces}"
