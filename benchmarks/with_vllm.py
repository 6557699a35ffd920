"""Run a benchmark in a Python that has vLLM: this one, or that of scripts/vllm-cpu.sh."""

import argparse
import json
import subprocess
import tempfile
from dataclasses import astuple
from importlib.util import find_spec
from pathlib import Path

from benchmarks.figures import Figure, show
from tests.engines.vllm_env import REPOSITORY, find_vllm, how_to_get


def measure_with_vllm(name, measure_here, size) -> list[Figure]:
    if find_spec("vllm"):
        return measure_here(**size)
    vllm = find_vllm()
    if not vllm:
        return [Figure(name, "", "not measured", how_to_get())]
    with tempfile.NamedTemporaryFile("r") as file:
        options = [f"--{option.replace('_', '-')}={value}" for option, value in size.items()]
        command = [vllm.python, "-m", f"benchmarks.{name}", f"--json={file.name}", *options]
        subprocess.run(command, env=vllm.environ, cwd=REPOSITORY, check=True)
        return [Figure(*fields) for fields in json.load(file)]


def main(measure, **options) -> None:
    """Run a benchmark from the command line. `options` gives the type of each of its arguments."""
    parser = argparse.ArgumentParser(argument_default=argparse.SUPPRESS)
    for name, kind in (options | {"json": Path}).items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=kind)
    arguments = vars(parser.parse_args())
    if path := arguments.pop("json", None):
        path.write_text(json.dumps([astuple(figure) for figure in measure(**arguments)]))
    else:
        show(measure(**arguments))
