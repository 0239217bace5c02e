PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test check docs benchmarks

demo: .venv/.has-all
	$(BIN)/fastrel demo

test: .venv/.has-test
	$(BIN)/pytest -n auto -m "not slow"

check: .venv/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/.has-docs
	$(BIN)/mkdocs build

benchmarks: .venv/.has-dev
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One marker for each extra that is installed.
.venv/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
