# The leaderboards of BENCHMARKS.md. Some hours on two cores; it resumes.
preset: cpu
problems: [heat, helmholtz, ct]
methods:
  - csgm
  - csgm-fast
  - cwgan
  - cgan
  - direct
  - dps
  - sbi
  - mcmc
  - gaussian
  - csgm-ncsn
  - {name: collapsed, problems: heat}
  - {name: shuffled, problems: heat}
