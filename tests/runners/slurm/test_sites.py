"""What sites do differently, on a real Slurm whose first node is full, so that nothing runs."""

# ruff: noqa: F811 (the fixture `sweep` is imported)

import json
import os
import shutil

import pytest

from tests.cluster import private_cluster
from tests.command_line import tsbatch
from tests.runners.slurm.sweeps import wrap
from tests.runners.slurm.test_queue import advance, full_cluster, launch, queued, sweep  # noqa: F401
from tsbatch.errors import WorkError
from tsbatch.runners.slurm import resubmit
from tsbatch.runners.slurm.advance import run_advance

pytestmark = pytest.mark.slurm

BANNER = 'echo "-------"; echo "The cost per job 900 SU"; echo "--> Verifying your allocation...OK"'


def state_of(sweep):
    return json.loads(tsbatch("status", sweep.path, "--json"))


def filtered(sweep, monkeypatch, script):
    """Put a site's filter in front of sbatch. It finds the job's options in `$asked`."""
    asked = '[[ $1 == -* ]] && asked="$*" || asked=$(< "$1")'
    monkeypatch.setenv("PATH", wrap(sweep.folder, "sbatch", f"{asked}\n{script}"))


def test_a_drained_partition_is_waited_out_and_holds_back_no_other_model(sweep, monkeypatch):
    monkeypatch.setattr(resubmit, "MOST_IDLE_ROUNDS", 2)
    sweep.configure(("m", "other"))
    launch(sweep, models={"other": {"partition": "cpu"}})
    sweep.cluster.call("scontrol", "update", "PartitionName=gpu", "State=DRAIN")
    sweep.cluster.call("scancel", *sweep.cluster.queue()[::-1])
    said = resubmit.advance(sweep.run, sweep.jobs("advance")[-1]).summary()
    assert "generate other, 2 task(s)" in said and "inactive or drain" in said
    assert queued(sweep) == [2, 1, 1, 1, 0, 1]

    sweep.cluster.call("scontrol", "update", "PartitionName=gpu", "State=UP")
    advance(sweep)
    assert queued(sweep) == [4, 2, 2, 2, 1, 1] and not state_of(sweep)["refusal"]


@pytest.mark.parametrize(
    ("reason", "passes"), [("Rate limit exceeded, please retry later", True), ("Invalid account", False)]
)
def test_no_refusal_ends_the_retries_at_once(sweep, monkeypatch, reason, passes):
    monkeypatch.setattr(resubmit, "MOST_IDLE_ROUNDS", 3)
    launch(sweep)
    filtered(
        sweep, monkeypatch, f'[[ $asked != *gres* ]] || {{ echo "sbatch: error: {reason}" >&2; exit 1; }}'
    )
    for round_ in range(5):
        sweep.cluster.call("scancel", "--quiet", "999", *sweep.cluster.queue()[::-1])
        resubmit.advance(sweep.run, sweep.jobs("advance")[-1])
        if passes or round_ == 0:
            assert queued(sweep) == [0, 0, 0, 0, 0, 1]
    assert bool(sweep.cluster.queue()) == passes, "what will not pass is not tried for ever"
    assert reason in tsbatch("status", sweep.path)


def test_a_banner_is_not_taken_for_an_id_and_a_refusal_on_standard_output_is_read(sweep, monkeypatch):
    refuse = f"[[ ! -s {sweep.folder}/reason ]] || {{ cat {sweep.folder}/reason; exit 1; }}"
    filtered(sweep, monkeypatch, f"{BANNER}\n{refuse}")
    (sweep.folder / "reason").write_text("ERROR: Please name a project\n")
    output = launch(sweep, status=2)
    assert "Please name a project" in output and "Verifying" not in output
    (sweep.folder / "reason").write_text("[-] Too many simultaneous jobs in queue.\n")
    assert "takes no more jobs from you now" in launch(sweep, status=1)
    (sweep.folder / "reason").unlink()
    launch(sweep)
    in_queue = {task.partition("_")[0] for task in sweep.cluster.queue()}
    assert {job.job_id for stage in ("generate", "verify") for job in sweep.jobs(stage)} < in_queue


def test_a_site_that_takes_no_jobs_from_compute_nodes_is_named(sweep, monkeypatch):
    launch(sweep)
    sweep.cluster.call("scancel", *sweep.cluster.queue()[::-1])
    filtered(sweep, monkeypatch, 'echo "NOTIFICATION: sbatch not available on compute nodes."; exit 0')
    with pytest.raises(WorkError, match=r"no jobs from compute nodes.* nothing is retried by itself"):
        run_advance(sweep.run, sweep.jobs("advance")[-1])


def test_the_advance_job_gets_a_gpu_only_where_every_job_must_have_one(sweep, monkeypatch):
    def advance_has_gpu():
        return "TresPerNode" in sweep.cluster.show(*sweep.cluster.queue("advance"))

    launch(sweep, cpu={"gres": "gpu:1"})
    assert not advance_has_gpu()
    tsbatch("cancel", sweep.path)
    filtered(
        sweep, monkeypatch, '[[ $asked == *gres* ]] || { echo "sbatch: error: QOSMinGRES" >&2; exit 1; }'
    )
    launch(sweep, cpu={"gres": "gpu:1", "time": "25:00"})
    assert advance_has_gpu()


def test_arrays_need_no_srun(sweep, monkeypatch):
    (sweep.folder / "bin").mkdir()
    for program in ("sbatch", "squeue", "scontrol", "sinfo"):
        (sweep.folder / "bin" / program).symlink_to(shutil.which(program))
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(sweep.folder / "bin"))
        assert "generate m, 2 task(s)" in launch(sweep)


def test_jobs_on_another_cluster_are_unknown_until_it_is_named_or_they_are_forgotten(sweep, monkeypatch):
    launch(sweep)
    with private_cluster(CLUSTER_NAME="west") as west, monkeypatch.context() as patch:
        west.occupy()
        patch.setenv("SLURM_CONF", west.variables["SLURM_CONF"])
        state = state_of(sweep)
        assert (
            "went to the cluster tsbatch, and this is west" in state["queue_error"] and not state["failures"]
        )
        for command in ("resubmit", "cancel"):
            assert "--forget" in tsbatch(command, sweep.path, status=1)
        assert not west.queue() and len(sweep.cluster.queue()) == 7
        tsbatch("cancel", sweep.path, "--forget")
        assert "generate m, 2 task(s)" in tsbatch("resubmit", sweep.path)

        # Without a database that both share, --clusters cannot reach it, so each program is led there.
        lead = f'[[ "$* $(cat "$1" 2>&1)" != *--clusters=west* ]] || SLURM_CONF={os.environ["SLURM_CONF"]}'
        drop = '[[ $1 != --clusters=* ]] || shift; [[ ! -f $1 ]] || sed -i /--clusters/d "$1"'
        tsbatch("cancel", sweep.path)
        patch.setenv("SLURM_CONF", sweep.cluster.variables["SLURM_CONF"])
        assert "Cancelled 7 task(s)" in tsbatch("cancel", sweep.path)
        for program in ("sbatch", "squeue", "scontrol", "scancel", "sinfo"):
            path = wrap(sweep.folder, program, f"{lead}\n{drop}")
        patch.setenv("PATH", path)
        launch(sweep, cluster="west")
        assert len(west.queue()) == state_of(sweep)["queued_tasks"] == 7
        assert "has jobs on the cluster west" in launch(sweep, status=1)
        assert "Cancelled 7 task(s)" in tsbatch("cancel", sweep.path) and not west.queue()
