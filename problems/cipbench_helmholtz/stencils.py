"""The finite-volume stencils, as Devito kernels over (row, column, lane).

Cell P balances: sum over faces of T (u_N - u_P) + mass area u_P + source = 0.
"""

import logging
import threading
from functools import cache
from typing import Any

import numpy as np

from cipbench import InputError
from cipbench_helmholtz.grid import HEIGHTS, MASS, SHAPE, WIDTHS
from cipbench_helmholtz.lanes import LANES

FIELD = (*SHAPE, LANES)
FACES = {"east": (0, 1), "south": (1, 0), "west": (0, -1), "north": (-1, 0)}
THREADS = "cipbench-helmholtz"  # the name of those that call `apply`
_lock = threading.Lock()  # an Operator is not safe to share between threads


def apply(name: str, **fields: np.ndarray) -> None:
    """Run a kernel on aligned arrays. It leaves the calling thread flushing denormals to zero."""
    with _lock:
        _kernels()[name].apply(**fields, r_m=1, r_M=SHAPE[0] - 2, c_m=1, c_M=SHAPE[1] - 2)


@cache
def _kernels() -> dict[str, Any]:
    try:
        import devito
    except ImportError as error:
        raise InputError(
            f"Helmholtz needs Devito to solve (pip install devito): {error}."
        ) from error
    except RuntimeError as error:
        raise _no_compiler(error) from error

    # Devito logs every call. This silences ours, and leaves the user's own Devito work alone.
    logging.getLogger("Devito").addFilter(
        lambda entry: not str(entry.threadName).startswith(THREADS)
    )
    kernels = {}
    with devito.switchconfig(safe_math=True, language="C"):
        for name, equations in _equations(devito).items():
            kernels[name] = devito.Operator(equations, name=name)
            try:
                kernels[name].cfunction  # noqa: B018 (compiles it)
            except Exception as error:  # Devito and codepy raise several kinds
                raise _no_compiler(error) from error
    return kernels


def _no_compiler(error: Exception) -> InputError:
    cause = str(error).strip().partition("\n")[0]
    return InputError(f"Helmholtz needs a working C compiler, such as gcc, to solve: {cause}")


def _equations(devito: Any) -> dict[str, list[Any]]:
    r, c, lane = (devito.Dimension(name) for name in ("r", "c", "lane"))

    def function(name: str, dimensions: tuple[Any, ...], shape: tuple[int, ...]) -> Any:
        return devito.Function(
            name=name, dimensions=dimensions, shape=shape, space_order=0, dtype=np.float64
        )

    def field(name: str) -> Any:
        values = function(name, (r, c, lane), FIELD)
        return lambda down=0, right=0: values[r + down, c + right, lane]

    h, w = function("h", (r,), HEIGHTS.shape), function("w", (c,), WIDTHS.shape)
    h.data[:], w.data[:] = HEIGHTS, WIDTHS
    G, out = field("G"), field("out")
    u, v, source, result = (
        [field(f"{n}_re"), field(f"{n}_im")] for n in ("u", "v", "source", "out")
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
        mass = MASS.real * u[part]() + (-1, 1)[part] * MASS.imag * u[1 - part]()
        return inflow + h[r] * w[c] * mass + source[part]()

    def sensitivity(T: Any, step: tuple[int, int]) -> Any:
        """d loss / dT = -Re[(u_N - u_P) (v_N - v_P)], with v the adjoint field, times dT / dG."""
        real, imaginary = ((u[i](*step) - u[i]()) * (v[i](*step) - v[i]()) for i in (0, 1))
        return (imaginary - real) * T**2 * aspect(step, 0) / (2 * G() ** 2)

    Eq = devito.Eq
    return {
        "assemble": [
            *(Eq(T, conductance(step)) for T, step in faces),
            Eq(out(), sum(T for T, _ in faces)),
        ],
        "residual": [Eq(result[part](), balance(part)) for part in (0, 1)],
        "gradient": [Eq(out(), sum(sensitivity(T, step) for T, step in faces))],
    }
