"""The window, and the padding in which the wave dies away. Widths are in window cells."""

import numpy as np

SIZE = 64
CELL = 1.75 / SIZE  # mm
OMEGA, VISCOSITY, DENSITY = 2 * np.pi * 2500, 5e-5, 1000.0
# Dividing the equation by 1 + i alpha omega leaves real fluxes and one complex mass, here in kPa.
MASS = OMEGA**2 * DENSITY * (CELL / 1e3) ** 2 / 1e3 / (1 + 1j * VISCOSITY * OMEGA)

# Outward. Grading keeps 88x79 of the 192x159 unknowns, and moves the field by about 0.3%.
LEFT = [1, 1, 2, 2, 2, 3, 3, 5, 5, 7, 8, 10, 12, 15, 19]
ABOVE = [1, 1, 2, 2, 3, 3, 4, 6, 7, 9, 11, 15]

# A ring of cells of width zero holds the boundary values.
HEIGHTS = np.array([0, *ABOVE[::-1], *[1] * SIZE, *ABOVE, 0], float)
WIDTHS = np.array([0, *LEFT[::-1], *[1] * SIZE, 0], float)
SHAPE = (len(HEIGHTS), len(WIDTHS))
WINDOW = (slice(len(ABOVE) + 1, -len(ABOVE) - 1), slice(len(LEFT) + 1, -1))

# The window's row and column that each of the grid's repeats.
SOURCE_ROWS, SOURCE_COLUMNS = (
    (np.arange(count) - window.start).clip(0, SIZE - 1)
    for count, window in zip(SHAPE, WINDOW, strict=True)
)
