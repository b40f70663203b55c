# The leaderboards of BENCHMARKS.md: `make records`. Some hours on two cores.
preset: cpu
threads: 1
problems: [heat, helmholtz, ct]
methods:
  - {name: csgm, problems: heat, seeds: &three [0, 1, 2]}
  - {name: csgm-fast, problems: heat, seeds: *three}
  - {name: cwgan, problems: heat, seeds: *three}
  - {name: cgan, problems: heat, seeds: *three}
  - {name: direct, problems: heat, seeds: *three}
  - {name: dps, problems: heat, seeds: *three}
  - {name: csgm, problems: &fields [helmholtz, ct]}
  - {name: csgm-fast, problems: *fields}
  - {name: cwgan, problems: *fields}
  - {name: cgan, problems: *fields}
  - {name: direct, problems: *fields}
  - {name: dps, problems: *fields}
  - sbi
  - {name: sbi, label: sbi-80s, problems: heat, options: {seconds: 80}}  # as long as csgm trains
  - {name: csgm-ncsn, problems: heat}
  - {name: mcmc, problems: [heat, ct]}
  - {name: mcmc, problems: helmholtz, options: {max_sweeps: 32}}
  - gaussian
  - collapsed
  - shuffled
