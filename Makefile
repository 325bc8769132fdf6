PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python

.PHONY: demo test test-postgresql test-lowest lint lock

demo: $(VENV)/.base
	$(BIN)/lessonbook learn examples/shop-runs.jsonl

test: $(VENV)/.all
	-$(BIN)/python -c 'from lessonbook.recall import embedding as e; e.load_embedder(e.DEFAULT_EMBEDDER).fingerprint(wait=True)'
	$(BIN)/pytest -q -n auto --maxprocesses 4

test-postgresql: $(VENV)/.all
	$(BIN)/pytest -q -n auto --maxprocesses 4 --postgresql $(PYTEST_ARGS)

test-lowest: $(BIN)/uv
	UV=$(abspath $(BIN)/uv) PYTHON=$(abspath $(BIN)/python) .ci/lowest

lint: $(VENV)/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version $(shell cat .python-version) --no-header --no-annotate \
		--all-extras --group dev pyproject.toml -o requirements.lock

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

$(VENV)/.base: $(BIN)/uv pyproject.toml requirements.lock
	$(INSTALL) --constraint requirements.lock --editable .
	touch $@

$(VENV)/.all: $(BIN)/uv pyproject.toml requirements.lock
	$(INSTALL) --requirement requirements.lock --editable .
	touch $@
