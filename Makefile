# Each target first makes a virtual environment from constraints.txt, if there is none.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-slow lint benchmark results interface docs outputs

demo: $(VENV)/.installed
	$(BIN)/interp demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto --maxprocesses 4 -m "not slow"

test-slow: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2 -m slow

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

benchmark: $(VENV)/.installed-benchmark
	$(BIN)/python benchmarks/compare.py

interface: $(VENV)/.installed-dev
	$(BIN)/python tools/interface.py

docs: $(VENV)/.installed-dev
	$(BIN)/mkdocs build

outputs: $(VENV)/.installed
	$(BIN)/python tools/pages.py

results: $(VENV)/.installed
	$(BIN)/python tools/results/tables.py

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

$(VENV)/.installed-benchmark: $(VENV)/.installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[benchmark]"
	touch $@
