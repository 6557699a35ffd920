"""Small runs of the scripted engine, and ways to look into them."""

import json
from contextlib import closing

import yaml

from tests import scripted
from tsbatch.config.load import load_config
from tsbatch.region import Block
from tsbatch.stages.control import Control, NotReady
from tsbatch.stages.execute import execute
from tsbatch.stages.generate import LoadedModel, generate
from tsbatch.stages.prepare import prepare
from tsbatch.stages.survey import STAGES, Survey
from tsbatch.store.progress import ANY_SAMPLE
from tsbatch.store.samples import read_samples

CHANCES = (1, 0.9, 0.5, 0.1, 0)


def write_questions(path, chances=CHANCES):
    rows = [
        {"id": f"q{i}", "question": f"Say {i + 1} p={p}", "answer": str(i + 1)} for i, p in enumerate(chances)
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def model(name="m", **keys):
    return {"id": name, "engine": scripted.NAME, **keys}


def write_config(folder, **keys):
    if not (folder / "questions.jsonl").exists():
        write_questions(folder / "questions.jsonl")
    config = {
        "models": [model()],
        "datasets": [{"name": "d", "path": "questions.jsonl", "prompt": "{question}"}],
        "temperatures": [0.0, 0.6, 1.2],
        "samples": 8,
        "max_tokens": 11,
    }
    path = folder / "config.yaml"
    path.write_text(yaml.safe_dump(config | keys, sort_keys=False))
    return path


def start(folder, name="run", **keys):
    """A prepared run in which no stage has run yet."""
    config, document = load_config(write_config(folder, **keys))
    return prepare(config, document, folder / name, lambda model: 3600).commit()


def sample(run, control=None, only=lambda shard: True):
    with closing(LoadedModel()) as loaded:
        for unit in Survey(run).unfinished("generate"):
            if only(unit.shards[0]):
                generate(run, unit.shards, loaded, control or Control())


def finish(run, last="vote"):
    """Run the stages one by one, through all waves, without any runner."""
    for _ in range(100):
        sample(run)
        survey = Survey(run)
        try:
            for stage in STAGES[1 : STAGES.index(last) + 1]:
                for unit in survey.unfinished(stage):
                    execute(survey, unit, Control())
        except NotReady:
            continue
        return Survey(run)
    raise AssertionError("the run does not end")


def traces(run):
    """Every trace, as {(model, dataset, arm, question, sample): (text, tokens, entropy, finish_reason)}."""
    return {
        (*names, arm, row.question, row.sample): (row.text, row.tokens, row.entropy, row.finish_reason)
        for names, progress in Survey(run).progress.items()
        for arm, files in progress.files.items()
        for row in read_samples(files, Block(0, ANY_SAMPLE, progress.questions))
    }


def rows_on_disk(run):
    """Counts a trace as often as it is stored."""
    return sum(progress.totals.traces for progress in Survey(run).progress.values())
