"""The wave equation on the window, and on the padding in which the wave dies away."""

import numpy as np

from cipbench.pde.equation import Equation

SIZE = 64
CELL = 1.75 / SIZE  # mm
OMEGA, VISCOSITY, DENSITY = 2 * np.pi * 2500, 5e-5, 1000.0
# Dividing the equation by 1 + i alpha omega leaves real fluxes and one complex mass, here in kPa.
MASS = OMEGA**2 * DENSITY * (CELL / 1e3) ** 2 / 1e3 / (1 + 1j * VISCOSITY * OMEGA)

# Grading keeps 88x79 of the 192x159 unknowns, and moves the field by about 0.3%.
LEFT = (1, 1, 2, 2, 2, 3, 3, 5, 5, 7, 8, 10, 12, 15, 19)
ABOVE = (1, 1, 2, 2, 3, 3, 4, 6, 7, 9, 11, 15)
WAVE = Equation(SIZE, "modulus", MASS, east_value=1.0, left=LEFT, above=ABOVE)
