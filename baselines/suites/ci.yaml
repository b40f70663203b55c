# What `make regression` trains. baselines/ci.json holds these five seeds.
preset: smoke
seeds: [0, 1, 2, 3, 4]
problems:
  - name: heat
    options: {pairs: 4000, cases: 64, draws: 128, reference_draws: 128}
methods:
  - name: csgm
    # float32, so that every processor trains the same model.
    options: {examples: 200000, batch: 256, width: 64, precision: float32}
