"""The black-box case of Dasgupta et al. 2023: pairs from the user's own simulator."""

import numpy as np

from cipbench import Cases, GaussianNoise, Pairs, Problem, Quantity, hookimpl
from cipbench.formats.splits import limited, thinned
from cipbench_pairs.dataset import load_dataset
from cipbench_pairs.options import PairsOptions


class UsersPairs(Problem):
    """Your own x and y, from a NumPy, HDF5, netCDF, MATLAB or text file."""

    name = "pairs"
    Options = PairsOptions

    def __init__(self, options: PairsOptions | None = None) -> None:
        super().__init__(options)
        self._data = data = load_dataset(self.options)
        self.options = limited(self.options, data.rows)
        self._rows = data.rows | {"train": thinned(data.rows["train"], self.options.pairs)}
        shape = data.arrays["x"].shape[1:]
        self.x = Quantity(shape, self.options.units, data.bounds, mask=data.mask)
        self.y_shape, self.y_name = data.arrays["y"].shape[1:], self.options.y
        self.noise = GaussianNoise(self.options.noise) if self.options.noise else None

    def simulate(self, cases: Cases) -> Pairs:
        rows = np.take(self._rows[cases.split], cases.indices, mode="wrap")
        return Pairs(**{role: array[rows] for role, array in self._data.arrays.items()})


@hookimpl
def cipbench_problems() -> list[type[Problem]]:
    return [UsersPairs]
