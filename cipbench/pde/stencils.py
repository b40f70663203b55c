"""The finite-volume stencils of an `Equation`, as Devito kernels over (row, column, lane)."""

import threading
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from cipbench.pde.equation import Equation
from cipbench.pde.lanes import LANES
from cipbench.support.errors import InputError

FACES = {"east": (0, 1), "south": (1, 0), "west": (0, -1), "north": (-1, 0)}
_lock = threading.Lock()  # an Operator is not safe to share between threads


def bind(equation: Equation, name: str, fields: Mapping[str, np.ndarray]) -> Callable[[], None]:
    """A kernel on these aligned arrays. It leaves the calling thread flushing denormals to zero.

    `Operator.apply` would work out its arguments on each call, which takes longer than the kernel.
    """
    rows, columns = equation.shape
    with _lock:
        operator = _kernels(equation)[name]
        given = operator.arguments(**fields, r_m=1, r_M=rows - 2, c_m=1, c_M=columns - 2)
    compiled, values = operator.cfunction, [given[one.name] for one in operator.parameters]
    return lambda: compiled(*values)


@cache
def _kernels(equation: Equation) -> dict[str, Any]:
    try:
        import devito
    except ImportError as error:
        raise InputError(
            f"This problem needs Devito to solve (pip install devito): {error}."
        ) from error
    except RuntimeError as error:
        raise _no_compiler(error) from error

    kernels = {}
    with devito.switchconfig(safe_math=True, language="C", log_level="WARNING"):
        for name, equations in _equations(devito, equation).items():
            kernels[name] = devito.Operator(equations, name=name)
            try:
                kernels[name].cfunction  # noqa: B018 (compiles it)
            except Exception as error:  # Devito and codepy raise several kinds
                raise _no_compiler(error) from error
    return kernels


def _no_compiler(error: Exception) -> InputError:
    cause = str(error).strip().partition("\n")[0]
    return InputError(f"This problem needs a working C compiler, such as gcc, to solve: {cause}")


def _equations(devito: Any, equation: Equation) -> dict[str, list[Any]]:
    r, c, lane = (devito.Dimension(name) for name in ("r", "c", "lane"))

    def function(name: str, dimensions: tuple[Any, ...], shape: tuple[int, ...]) -> Any:
        return devito.Function(
            name=name, dimensions=dimensions, shape=shape, space_order=0, dtype=np.float64
        )

    def field(name: str) -> Any:
        values = function(name, (r, c, lane), (*equation.shape, LANES))
        return lambda down=0, right=0: values[r + down, c + right, lane]

    h, w = function("h", (r,), equation.shape[:1]), function("w", (c,), equation.shape[1:])
    h.data[:], w.data[:] = equation.heights, equation.widths
    parts, m = range(equation.parts), complex(equation.mass)
    G, out = field("G"), field("out")
    u, v, source, result = (
        [field(f"{n}{part}") for part in parts] for n in ("u", "v", "source", "out")
    )
    faces = [(field(name)(), step) for name, step in FACES.items()]

    def aspect(step: tuple[int, int], cells: int) -> Any:
        """The depth of this cell, or of the next beyond the face, over the face's length."""
        down, right = step
        return w[c + cells * right] / h[r] if right else h[r + cells * down] / w[c]

    def conductance(step: tuple[int, int]) -> Any:
        """Two half cells in series: the harmonic mean."""
        return 2 * G() * G(*step) / (aspect(step, 0) * G(*step) + aspect(step, 1) * G())

    def balance(part: int) -> Any:
        inflow = sum(T * (u[part](*step) - u[part]()) for T, step in faces)
        mass = m.real * u[part]() + (-1, 1)[part] * m.imag * u[1 - part]() if m else 0
        return inflow + h[r] * w[c] * mass + source[part]()

    def sensitivity(T: Any, step: tuple[int, int]) -> Any:
        """d loss / dT = -Re[(u_N - u_P) (v_N - v_P)], with v the adjoint field, times dT / dG."""
        real, *imaginary = ((u[i](*step) - u[i]()) * (v[i](*step) - v[i]()) for i in parts)
        return (sum(imaginary) - real) * T**2 * aspect(step, 0) / (2 * G() ** 2)

    def driven(part: int) -> Any:
        """The source of the change in u that a change `out` in G makes: dT (u_N - u_P)."""
        return sum(
            T**2
            * (aspect(step, 0) * out() / G() ** 2 + aspect(step, 1) * out(*step) / G(*step) ** 2)
            * (u[part](*step) - u[part]())
            / 2
            for T, step in faces
        )

    Eq = devito.Eq
    return {
        "assemble": [
            *(Eq(T, conductance(step)) for T, step in faces),
            Eq(out(), sum(T for T, _ in faces)),
        ],
        "residual": [Eq(result[part](), balance(part)) for part in parts],
        "tangent": [Eq(source[part](), driven(part)) for part in parts],
        "gradient": [Eq(out(), sum(sensitivity(T, step) for T, step in faces))],
    }
