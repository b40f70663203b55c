"""Sparse LDL^T of real or complex symmetric five-point matrices, LANES at a time, in float32.

The matrix or its imaginary part is definite, so no pivoting is needed and one pattern serves every
coefficient field. Columns are kept as L D, and the diagonal as 1 / D.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from cipbench.pde.equation import Equation
from cipbench.pde.lanes import LANES, set_product, subtract_product
from cipbench.support.kernels import kernel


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
def pattern(equation: Equation) -> Pattern:
    """Taken from SuperLU's minimum-degree factorisation of a Laplacian."""
    size = equation.shape[0] * equation.shape[1]
    cells = np.arange(size).reshape(equation.shape)[1:-1, 1:-1]
    chains = [sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (n, n)) for n in cells.shape[::-1]]
    laplacian = sparse.kronsum(*chains, format="csc")
    lu = splu(laplacian, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    cells = cells.ravel()[np.argsort(lu.perm_c)]
    factor = lu.L.sorted_indices()
    factor.data = np.arange(factor.nnz)
    a, b = cells[factor.indices], np.repeat(cells, np.diff(factor.indptr))
    first, gap = np.minimum(a, b), np.abs(a - b)
    faces = np.select([gap == 1, gap == equation.shape[1]], [first, size + first], -1)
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
    masses = complex(equation.mass) * np.outer(equation.heights, equation.widths).ravel()[cells]
    return Pattern._make([*(array.astype(np.int32) for array in indices), masses])


@kernel(nogil=True, error_model="numpy")
def factorise(
    p: Pattern, conductances: np.ndarray, diagonal: np.ndarray, factor: np.ndarray, work: np.ndarray
) -> None:
    """Fill `factor` column by column, from conductances and their sums, both (index, LANES)."""
    entry_of_row = np.empty(len(p.cells), np.uint32)
    values = factor.reshape(len(factor), -1)  # the real parts come first
    for j in range(len(p.cells)):
        top = p.starts[j]
        for entry in range(top, p.starts[j + 1]):
            entry_of_row[p.rows[entry]] = entry
            for lane in range(LANES * (factor.ndim - 1)):
                values[entry, lane] = 0
            if p.faces[entry] >= 0:
                for lane in range(LANES):
                    values[entry, lane] = -conductances[p.faces[entry], lane]
        for lane in range(LANES):
            values[top, lane] = diagonal[p.cells[j], lane] - p.masses[j].real
            if factor.ndim == 3:
                values[top, LANES + lane] = -p.masses[j].imag

        for link in range(p.row_starts[j], p.row_starts[j + 1] - 1):
            k, first = p.row_columns[link], p.row_entries[link]
            set_product(work, 0, factor, first, factor, p.starts[k])
            # Unsigned indices spare numba its check for negative ones.
            for below in range(np.uint64(first), np.uint64(p.starts[k + 1])):
                target = entry_of_row[np.uint64(p.rows[below])]
                subtract_product(factor, target, factor, below, work, 0)

        for lane in range(LANES):
            if factor.ndim == 3:
                real, imaginary = values[top, lane], values[top, LANES + lane]
                square = real * real + imaginary * imaginary
                values[top, lane], values[top, LANES + lane] = real / square, -imaginary / square
            else:
                values[top, lane] = np.float32(1) / values[top, lane]


@kernel(nogil=True)
def add_solution(
    p: Pattern, factor: np.ndarray, right: np.ndarray, work: np.ndarray, u: np.ndarray
) -> None:
    """u += A^-1 right, both float64 (part, cell, LANES). `work` has one entry to spare."""
    values, spare = work.reshape(len(work), len(u), LANES), len(p.cells)
    for j, cell in enumerate(p.cells):
        for part in range(len(u)):
            for lane in range(LANES):
                values[j, part, lane] = right[part, cell, lane]
    for j in range(len(p.cells)):
        set_product(work, spare, work, j, factor, p.starts[j])
        for entry in range(p.starts[j] + 1, p.starts[j + 1]):
            subtract_product(work, p.rows[entry], factor, entry, work, spare)
    for j in range(len(p.cells) - 1, -1, -1):
        for entry in range(p.starts[j + 1] - 1, p.starts[j], -1):
            subtract_product(work, j, factor, entry, work, p.rows[entry])
        set_product(work, j, work, j, factor, p.starts[j])
        for part in range(len(u)):
            for lane in range(LANES):
                u[part, p.cells[j], lane] += values[j, part, lane]
