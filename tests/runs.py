"""Small runs of the scripted engine, and ways to look into them."""

import json
from contextlib import closing

import yaml

from tests import scripted
from tsbatch.chain import CHAIN
from tsbatch.config.load import load_config
from tsbatch.control import Control, NotReady, Setup
from tsbatch.region import ANY_SAMPLE, Block
from tsbatch.stages.execute import execute
from tsbatch.stages.generate.sampling import LoadedModel, generate
from tsbatch.stages.prepare.run import prepare
from tsbatch.state.run import RunState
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
        for item in RunState(run).unfinished("generate"):
            if only(item.shards[0]):
                generate(run, item.shards, loaded, control or Control())


def finish(run, last="vote"):
    """Run the stages one by one, through all waves, without any runner."""
    for _ in range(100):
        sample(run)
        run_state = RunState(run)
        try:
            for stage in CHAIN[1 : CHAIN.index(last) + 1]:
                for item in run_state.unfinished(stage):
                    execute(run_state, item, Setup())
                run_state = run_state.after_work()
        except NotReady:
            continue
        return RunState(run)
    raise AssertionError("the run does not end")


def traces(run):
    """Every trace, as {(model, dataset, arm, question, sample): (text, tokens, entropy, finish_reason)}."""
    return {
        (*names, arm, row.question, row.sample): (row.text, row.tokens, row.entropy, row.finish_reason)
        for names, pair_state in RunState(run).pairs.items()
        for arm, files in pair_state.files.items()
        for row in read_samples(files, Block(0, ANY_SAMPLE, pair_state.questions))
    }


def rows_on_disk(run):
    """Counts a trace as often as it is stored."""
    return sum(pair_state.totals.traces for pair_state in RunState(run).pairs.values())
