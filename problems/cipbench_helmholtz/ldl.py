"""Sparse LDL^T of complex-symmetric five-point matrices, LANES at a time, in float32.

The imaginary part of the matrix is definite, so no pivoting is needed and one pattern serves
every modulus field. Columns are kept as L D, and the diagonal as 1 / D.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from cipbench.support.kernels import kernel
from cipbench_helmholtz.grid import HEIGHTS, MASS, SHAPE, WIDTHS
from cipbench_helmholtz.lanes import LANES, set_product, subtract_product


class Pattern(NamedTuple):
    cells: np.ndarray  # the grid cell of each unknown, in the order of elimination
    starts: np.ndarray  # of the factor's columns; each begins with its diagonal
    rows: np.ndarray
    faces: np.ndarray  # for each entry, its index in the conductances, or -1 for fill-in
    row_starts: np.ndarray  # the same entries by row; each row ends with its diagonal
    row_columns: np.ndarray
    row_entries: np.ndarray
    masses: np.ndarray


@cache
def pattern() -> Pattern:
    """Taken from SuperLU's minimum-degree factorisation of a Laplacian."""
    size = SHAPE[0] * SHAPE[1]
    cells = np.arange(size).reshape(SHAPE)[1:-1, 1:-1]
    chains = [sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (n, n)) for n in cells.shape[::-1]]
    laplacian = sparse.kronsum(*chains, format="csc")
    lu = splu(laplacian, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    cells = cells.ravel()[np.argsort(lu.perm_c)]
    factor = lu.L.sorted_indices()
    factor.data = np.arange(factor.nnz)
    a, b = cells[factor.indices], np.repeat(cells, np.diff(factor.indptr))
    first, gap = np.minimum(a, b), np.abs(a - b)
    faces = np.select([gap == 1, gap == SHAPE[1]], [first, size + first], -1)
    by_row = factor.tocsr()
    indices = (
        cells,
        factor.indptr,
        factor.indices,
        faces,
        by_row.indptr,
        by_row.indices,
        by_row.data,
    )
    masses = MASS * np.outer(HEIGHTS, WIDTHS).ravel()[cells]
    return Pattern._make([*(array.astype(np.int32) for array in indices), masses])


@kernel(nogil=True, error_model="numpy")
def factorise(
    p: Pattern, conductances: np.ndarray, diagonal: np.ndarray, factor: np.ndarray, work: np.ndarray
) -> None:
    """Fill `factor` column by column, from conductances and their sums, both (index, LANES)."""
    entry_of_row = np.empty(len(p.cells), np.uint32)
    for j in range(len(p.cells)):
        top = p.starts[j]
        for entry in range(top, p.starts[j + 1]):
            entry_of_row[p.rows[entry]] = entry
            for lane in range(LANES):
                factor[entry, 0, lane] = factor[entry, 1, lane] = 0
            if p.faces[entry] >= 0:
                for lane in range(LANES):
                    factor[entry, 0, lane] = -conductances[p.faces[entry], lane]
        for lane in range(LANES):
            factor[top, 0, lane] = diagonal[p.cells[j], lane] - p.masses[j].real
            factor[top, 1, lane] = -p.masses[j].imag

        for link in range(p.row_starts[j], p.row_starts[j + 1] - 1):
            k, first = p.row_columns[link], p.row_entries[link]
            set_product(work, 0, factor, first, factor, p.starts[k])
            # Unsigned indices spare numba its check for negative ones.
            for below in range(np.uint64(first), np.uint64(p.starts[k + 1])):
                target = entry_of_row[np.uint64(p.rows[below])]
                subtract_product(factor, target, factor, below, work, 0)

        for lane in range(LANES):
            real, imaginary = factor[top, 0, lane], factor[top, 1, lane]
            square = real * real + imaginary * imaginary
            factor[top, 0, lane], factor[top, 1, lane] = real / square, -imaginary / square


@kernel(nogil=True)
def add_solution(
    p: Pattern, factor: np.ndarray, right: np.ndarray, work: np.ndarray, u: np.ndarray
) -> None:
    """u += A^-1 right, both float64 (2, cell, LANES)."""
    for j, cell in enumerate(p.cells):
        for lane in range(LANES):
            work[j, 0, lane], work[j, 1, lane] = right[0, cell, lane], right[1, cell, lane]
    scaled = np.empty((1, 2, LANES), np.float32)
    for j in range(len(p.cells)):
        set_product(scaled, 0, work, j, factor, p.starts[j])
        for entry in range(p.starts[j] + 1, p.starts[j + 1]):
            subtract_product(work, p.rows[entry], factor, entry, scaled, 0)
    for j in range(len(p.cells) - 1, -1, -1):
        for entry in range(p.starts[j + 1] - 1, p.starts[j], -1):
            subtract_product(work, j, factor, entry, work, p.rows[entry])
        set_product(work, j, work, j, factor, p.starts[j])
        for lane in range(LANES):
            u[0, p.cells[j], lane] += work[j, 0, lane]
            u[1, p.cells[j], lane] += work[j, 1, lane]
