"""Gathers what a forecast needs from a run's jobs: its profile, and what the pilot used."""

from collections import defaultdict
from itertools import chain

from tsbatch.chain import Stage
from tsbatch.forecast import Forecast, forecast
from tsbatch.runners.gpus import GpuLayout
from tsbatch.runners.jobs import read_jobs, read_profile
from tsbatch.store.run import Run


def forecast_of(run: Run) -> Forecast:
    """Forecast the whole run from its pilot. Raises WorkError if the pilot is not complete."""
    seconds_by_model: dict[str, list[int]] = defaultdict(list)
    layouts: dict[str, GpuLayout] = {}
    for job in read_jobs(run):
        if job.stage == Stage.GENERATE and job.model:
            for attempt in chain(*job.attempts.values()):
                seconds_by_model[job.model].append(attempt.seconds_used)
                layouts[job.model] = job.layout(attempt)
    return forecast(run, read_profile(run), seconds_by_model, layouts)
