# Enough phantoms to measure how often the lesion test's interval covers the truth.
preset: cpu
threads: 1
problems:
  - {name: ct, options: {cases: 400, draws: 39}}
methods: [csgm, csgm-fast]
