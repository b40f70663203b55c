"""Remakes stale or missing references: python -m cipbench_helmholtz.certify [--cases N]."""

import typer

from cipbench.mcmc.options import McmcOptions
from cipbench.references.certify import certify
from cipbench_helmholtz import REFERENCES, Helmholtz

OPTIONS = McmcOptions(population=1024, chains=16, max_sweeps=2048, other_modes=True, widening=3.0)


def main(cases: int = 16, split: str = "test") -> None:
    certify(Helmholtz(), REFERENCES, OPTIONS, split, range(cases))


if __name__ == "__main__":
    typer.run(main)
