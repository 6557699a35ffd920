# The first target to run sets up $(VENV); later ones reuse it. docs/install.md lists the variables.
PYTHON ?= python3
VENV ?= .venv
TSBATCH_VLLM_ENV ?= $(HOME)/.cache/tsbatch/vllm-cpu
TSBATCH_LLAMA_CPP ?= $(HOME)/.cache/tsbatch/llama-cpp
BIN = $(VENV)/bin
QUICK_FOLDERS = analysis catalog cli config exchange forecast formats old_runs state store traces
QUICK_TESTS = $(addprefix tests/,$(QUICK_FOLDERS)) $(filter-out %/test_wheel.py,$(wildcard tests/test_*.py))

.PHONY: help demo test test-quick lint bench gpu-check docs vllm-cpu llama-cpp constraints dev
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' Makefile

demo: $(VENV)/.has-torch ## Run a small real sweep on this machine, into runs/quickstart
	$(BIN)/tsbatch launch configs/quickstart.yaml --run-dir runs/quickstart --cluster local $(ARGS)

test: dev ## Run the tests; ARGS go to pytest
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

test-quick: ## Run the tests of numbers, files and commands, in under two minutes
	$(MAKE) test ARGS="$(QUICK_TESTS) -m 'not (slurm or vllm or model or browser)' $(ARGS)"

lint: dev ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: dev ## Run the benchmarks; ARGS go to `python -m benchmarks`
	$(BIN)/python -m benchmarks $(ARGS)

gpu-check: ## Check and time the kernels and the torch engine on a GPU, offline; small without one
	@if $(PYTHON) -c 'from importlib.util import find_spec; exit(not find_spec("torch"))'; then \
		$(PYTHON) -m benchmarks.gpu_check $(ARGS); \
	else \
		$(MAKE) $(VENV)/.has-torch && $(BIN)/python -m benchmarks.gpu_check $(ARGS); \
	fi

docs: dev ## Write docs/commands.md from the commands' help
	$(BIN)/python scripts/commands_page.py >docs/commands.md

dev: $(VENV)/.has-dev ## Only install what test, lint, bench and docs need

vllm-cpu: ## Build a real vLLM for the CPU, which the tests then find
	PYTHON="$(PYTHON)" scripts/vllm-cpu.sh "$(TSBATCH_VLLM_ENV)" >/dev/null
	"$(TSBATCH_VLLM_ENV)/bin/python" -m pip install --quiet --no-warn-conflicts --editable .

llama-cpp: ## Install llama.cpp's server with micromamba, which the tests then find
	test -x "$(TSBATCH_LLAMA_CPP)/bin/llama-server" || \
		micromamba create --quiet --yes --prefix "$(TSBATCH_LLAMA_CPP)" --channel conda-forge 'llama.cpp=*=cpu*'

constraints: ## Record the versions that are installed in .venv as the tested set
	$(BIN)/python scripts/constraints.py

$(VENV)/.has-torch: pyproject.toml constraints.txt
	PYTHON="$(PYTHON)" scripts/install.sh $(VENV) torch
	@touch $@

$(VENV)/.has-dev: pyproject.toml constraints.txt
	PYTHON="$(PYTHON)" scripts/install.sh $(VENV) torch,dev
	@touch $@ $(VENV)/.has-torch
