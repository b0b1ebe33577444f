PYTHON ?= python3
# The requirement that installs PyTorch, for choosing a version or a CPU build.
TORCH ?= torch

.PHONY: demo test test-all lint

demo: .venv/installed
	mkdir -p build
	.venv/bin/placer solve sample --hardware paper-10-25 -o build/plan.json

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
