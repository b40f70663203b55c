# What `make gpu` runs. It has never been run.
preset: gpu
problems: [heat, helmholtz, ct]
methods: [csgm, csgm-fast, cwgan]
