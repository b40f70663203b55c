PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test benchmark lock

run: .venv/installed
	$(BIN)/cipbench run --problem heat --method csgm

test: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

benchmark: .venv/installed
	$(BIN)/pytest tests/benchmarks --benchmark-only -s

# Pins the versions now in .venv.
lock:
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' > requirements.lock

.venv/installed: pyproject.toml requirements.lock
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.lock --editable .
	touch $@
