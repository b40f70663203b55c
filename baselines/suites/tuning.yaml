# Four trials of each sampler on each problem's validation cases. The best is its preset there.
# About 70 minutes of one core, beyond the priors. Trials are sized for test rows of 20 minutes.
split: validation
threads: 1
problems:
  - {name: heat, options: {cases: 32, draws: 32}}
  - {name: darcy, options: {cases: 8, draws: 16}}
  - {name: helmholtz, options: {cases: 4, draws: 16}}
  - {name: ct, options: {cases: 2, draws: 8}}
methods:
  - {name: dps, problems: heat, options: {steps: [128, 512], weight: [0.85, 1.1]}}
  - {name: daps, problems: heat, options: {steps: 48, iterations: 4, ode_steps: [1, 3], radius: [1, 3]}}
  - name: pnp-dm
    problems: heat
    options: {steps: 96, iterations: 2, first_level: [8, 30], last_level: [1.5, 3]}
  - {name: mmps, problems: heat, options: {steps: [24, 64], iterations: [1, 2]}}
  - {name: tds, problems: heat, options: {particles: 32, steps: [32, 48], widening: [0.08, 0.14]}}
  - {name: flow-matching, problems: heat, options: {steps: [12, 32], sigma_min: [0.1, 0.2]}}

  - {name: dps, problems: darcy, options: {steps: 384, weight: [0.3, 1, 3, 10]}}
  - {name: daps, problems: darcy, options: {steps: 48, ode_steps: [1, 3], radius: [0.5, 1]}}
  - {name: pnp-dm, problems: darcy, options: {steps: 64, first_level: [2, 5], last_level: [0.1, 0.3]}}
  - {name: mmps, problems: darcy, options: {steps: [24, 48], iterations: [4, 10]}}
  - {name: tds, problems: darcy, options: {steps: 48, particles: 8, widening: [0.5, 1, 2, 4]}}

  # The likelihood has many modes, so every sampler starts from candidates and takes pilot rounds.
  - name: dps
    problems: helmholtz
    options:
      <<: &search {candidates: 1024, rounds: 4, first_level: [7, 12], last_level: 0.1, steps: 16}
      steps: 48
      weight: [0.0003, 0.0015]
  - name: daps
    problems: helmholtz
    options: {<<: *search, ode_steps: 2, iterations: 3, last_level: 0.03, widening: [1, 4]}
  - name: pnp-dm
    problems: helmholtz
    options: {<<: *search, sde_steps: 3, iterations: 3, widening: [1, 4]}
  - name: mmps
    problems: helmholtz
    options: {<<: *search, iterations: 4, widening: 1, gmres: [true, false]}
  - {name: tds, problems: helmholtz, options: {<<: *search, particles: 3, widening: [5, 20]}}

  - {name: dps, problems: ct, options: {steps: 384, first_level: [1.5, 4], weight: [0.2, 1]}}
  - {name: daps, problems: ct, options: {steps: 32, first_level: 1, ode_steps: [1, 2], iterations: [12, 24]}}
  - {name: pnp-dm, problems: ct, options: {steps: 32, first_level: [0.5, 2], iterations: [12, 24]}}
  - {name: mmps, problems: ct, options: {steps: 32, iterations: 10, first_level: [2, 10], gmres: [true, false]}}
  - {name: tds, problems: ct, options: {steps: 96, particles: 2, first_level: [1.5, 4], widening: [3, 30]}}

  - {name: es-mda, options: {steps: [4, 12], growth: [1, 2]}}
  - {name: laplace, options: {widening: [0.8, 1, 1.2, 1.5]}}
