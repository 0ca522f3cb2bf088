PYTHON ?= python3
BIN := .venv/bin

.PHONY: figures test lint bench

figures: .venv/plain
	$(BIN)/postselect reproduce --out figures

test: .venv/test
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto

lint: .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/bench
	$(BIN)/python benchmarks/run.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/plain: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/test .venv/bench: .venv/%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[$*]"
	touch $@
