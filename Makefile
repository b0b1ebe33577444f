PYTHON ?= python3
# The requirement that installs PyTorch, for choosing a version or a CPU build.
TORCH ?= torch

.PHONY: demo gate reference test test-all lint

SHARDS = .venv/bin/placer solve sample --hardware paper-10-25
REPLICAS = .venv/bin/placer solve sample --ranks 8 --slots 40
GATE = sample sample-scores --max-regression 2 --strict

demo: .venv/installed
	mkdir -p build
	$(SHARDS) -o build/plan.json

# Fails if the solvers have become worse than they were when tests/reference was written.
gate: demo
	$(REPLICAS) -o build/replicas.json
	.venv/bin/placer check build/plan.json $(GATE) --baseline tests/reference/shards.json
	.venv/bin/placer check build/replicas.json $(GATE) --baseline tests/reference/replicas.json

reference: .venv/installed
	$(SHARDS) -o tests/reference/shards.json
	$(REPLICAS) -o tests/reference/replicas.json

test: .venv/installed
	.venv/bin/pytest -m "not extras"

test-all: .venv-all/installed
	.venv-all/bin/pytest

lint: .venv-all/installed
	.venv-all/bin/ruff check .
	.venv-all/bin/ruff format --check .
	.venv-all/bin/mypy
	.venv-all/bin/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable ".[dev]"
	touch $@

.venv-all/installed: pyproject.toml
	$(PYTHON) -m venv .venv-all
	.venv-all/bin/pip install --quiet "$(TORCH)"
	.venv-all/bin/pip install --quiet --editable ".[dev,dask,jax,torch]"
	touch $@
