PYTHON ?= python3
BIN := .venv/bin
PUBLISH := PYTHONPATH=baselines $(BIN)/python -m publish

.PHONY: run test regression baseline records benchmark tables gpu gpu-pieces lock

run: .venv/installed
	$(BIN)/cipbench run --problem heat --method csgm

test: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal

# Shared machines keep time badly, so this judges quality and counted cost alone.
regression: .venv/installed
	$(BIN)/cipbench run baselines/suites/ci.yaml --seed 5 --store .cipbench/regression --fresh
	$(BIN)/cipbench compare baselines/ci.json .cipbench/regression --no-times

baseline: .venv/installed
	$(BIN)/cipbench run baselines/suites/ci.yaml --json > baselines/ci.json.new
	mv baselines/ci.json.new baselines/ci.json

# Records go straight into baselines/records. Stop it at any time: it resumes.
records: .venv/installed
	$(BIN)/cipbench run baselines/suites/cpu.yaml --device cpu --workers 2 --store baselines
	$(BIN)/cipbench run baselines/suites/lesion.yaml --device cpu --workers 2 --store baselines
	$(PUBLISH)

# ONLY=name picks some of them, as pytest's -k does.
benchmark: .venv/installed
	mkdir -p .benchmarks
	OMP_NUM_THREADS=1 $(BIN)/pytest tests/benchmarks -k "$(ONLY)" --benchmark-only \
		--benchmark-json=.benchmarks/latest.json
	$(PUBLISH) .benchmarks/latest.json

tables: .venv/installed
	$(PUBLISH)

GPU_SUITE := $(BIN)/cipbench run baselines/suites/gpu.yaml --device cuda --store baselines
GPU_TESTS := gpu/test_physics problems/test_ct gpu/test_runs plugins/test_every_method
GPU_SECONDS := 570

gpu: .venv/installed
	timeout --foreground $(GPU_SECONDS) $(MAKE) gpu-pieces || { code=$$?; \
		test $$code != 124 || echo "Time is up. Run 'make gpu' again to go on."; exit $$code; }

# The dry run fails without a GPU, where the tests would only skip.
gpu-pieces:
	$(GPU_SUITE) --dry-run
	$(MAKE) $(GPU_TESTS:%=.cipbench/gpu/%.passed)
	$(GPU_SUITE)
	$(PUBLISH)

.cipbench/gpu/%.passed: tests/%.py $(shell find cipbench plugins problems -name '*.py')
	$(BIN)/pytest -m cuda $<
	mkdir -p $(@D) && touch $@

# Pins the versions now in .venv.
lock:
	$(BIN)/pip freeze --exclude-editable --exclude build --exclude editables --exclude pyproject-hooks \
		| sed 's/+cpu$$//' > requirements.lock

.venv/installed: pyproject.toml requirements.lock
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.lock --editable .
	touch $@
