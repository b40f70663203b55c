# Never run so far. Stop it at any time: it resumes from its checkpoints.
preset: gpu
problems: [heat, helmholtz, ct]
methods: [csgm, csgm-fast, cwgan]
