name: regression
on: pull_request
permissions:
  contents: read
defaults:
  run:
    shell: bash
jobs:
  compare:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          path: head
      - uses: actions/checkout@v4
        with:
          path: base
          ref: ${{ github.event.pull_request.base.sha }}
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        run: |
          pip install torch --index-url https://download.pytorch.org/whl/cpu
          pip install --requirement head/requirements.txt pytest pytest-benchmark
      - name: Run the base, with five seeds
        run: |
          pip install ./base
          cipbench run base/suite.yaml --store old --seed 0 --seed 1 --seed 2 --seed 3 --seed 4
          # pytest exits with 5 where there are no tests.
          pytest base --benchmark-only --benchmark-save=base || test $? -eq 5
      - name: Run the head
        run: |
          pip install --force-reinstall --no-deps ./head
          pip install ./head
          cipbench run head/suite.yaml --store new --seed 5
      - name: Compare
        run: cipbench compare old new --format markdown | tee -a "$GITHUB_STEP_SUMMARY"
      - name: Compare the pytest-benchmark cases
        if: ${{ !cancelled() && hashFiles('.benchmarks/**/*.json') != '' }}
        run: pytest head --benchmark-only --benchmark-compare --benchmark-compare-fail=min:50%
