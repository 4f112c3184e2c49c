PYTHON ?= python3
BIN := .venv/bin

.PHONY: install perf-analyzer demo test lint

install: .venv/installed

# The tested release. To choose a build, add its index: TORCH="torch --index-url URL".
TORCH ?= torch==2.13.0
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

perf-analyzer: install
	tools/install-perf-analyzer

demo: install
	$(BIN)/python examples/demo.py samples/austen-0870.flac

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
