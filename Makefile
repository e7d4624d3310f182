PYTHON ?= python3
BIN := .venv/bin
OLDEST := .venv/oldest-transformers

.PHONY: install demo test test-oldest test-slow lint format

install: .venv/installed

demo: install
	$(BIN)/unmirage demo

test: install
	$(BIN)/pytest

# The engine leans on the blocks' signatures, which change between releases.
test-oldest: $(OLDEST)
	PYTHONPATH=$(OLDEST) PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(BIN)/pytest tests/engine

# Faults on a cluster, a large job, the papers' tables, the docs' examples and the benchmarks.
test-slow: install
	$(BIN)/pytest -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: install
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,bench]'
	touch $@

$(OLDEST): .venv/installed
	$(BIN)/pip install --quiet --upgrade --target $@ transformers==5.17.0 "$$(grep ^numpy== constraints.txt)"
	touch $@
