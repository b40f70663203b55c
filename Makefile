PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test regression baseline benchmark lock

run: .venv/installed
	$(BIN)/cipbench run --problem heat --method csgm

test: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

# Shared machines keep time badly, so this judges quality and counted cost alone.
regression: .venv/installed
	$(BIN)/cipbench run baselines/suites/ci.yaml --seed 5 --store .cipbench/regression --fresh
	$(BIN)/cipbench compare baselines/ci.json .cipbench/regression --no-times

baseline: .venv/installed
	$(BIN)/cipbench run baselines/suites/ci.yaml --json > baselines/ci.json.new
	mv baselines/ci.json.new baselines/ci.json

benchmark: .venv/installed
	$(BIN)/pytest tests/benchmarks --benchmark-only -s

# Pins the versions now in .venv.
lock:
	$(BIN)/pip freeze --exclude-editable --exclude build --exclude editables --exclude pyproject-hooks \
		| sed 's/+cpu$$//' > requirements.lock

.venv/installed: pyproject.toml requirements.lock
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.lock --editable .
	touch $@
