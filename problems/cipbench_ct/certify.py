"""Remakes stale or missing references: python -m cipbench_ct.certify [--cases N]."""

import typer

from cipbench.mcmc.options import McmcOptions
from cipbench.references.certify import certify
from cipbench_ct import REFERENCES, Ct

OPTIONS = McmcOptions(population=2048, chains=16, max_sweeps=2048, widening=1.2)


def main(cases: int = 8, split: str = "test") -> None:
    certify(Ct(), REFERENCES, OPTIONS, split, range(cases))


if __name__ == "__main__":
    typer.run(main)
