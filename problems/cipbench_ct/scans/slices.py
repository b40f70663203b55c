"""An axial slice as a file holds it, and its resampling to the problem's grid."""

from dataclasses import dataclass

import numpy as np

from cipbench_ct.geometry import AIR, BODY, centres, radii

DENSEST = 3071  # HU; metal is clipped to the usual 12-bit range
BANDS = (-1100, -150, 400, 750, 850, 1200)  # HU: the edges of air, soft bone and dense bone
AXIAL = 0.85  # the cosine of the largest tilt, which allows for any tilted gantry


class Unusable(Exception):
    """A file, or one image in it, is no axial CT slice. The message says why."""


@dataclass(frozen=True)
class Slice:
    hu: np.ndarray
    """Anterior at the top, and the patient's right on the left."""
    spacing: tuple[float, float]
    patient: str
    place: tuple[str, float]
    """The series, and the position in it from feet to head."""
    split: str | None = None
    """Where the data's publisher put this patient."""
    study: str = ""

    def diameter(self) -> float:
        """In mm, of the circle around the image's centre that holds the body."""
        down, right = (
            centres(n, step) for n, step in zip(self.hu.shape, self.spacing, strict=True)
        )
        widest = np.where(self.hu > BODY, np.abs(right), -np.inf).max(1)
        return 2 * float(np.hypot(widest, down)[widest >= 0].max()) + float(np.hypot(*self.spacing))

    def resampled(self, size: int, pixel: float) -> np.ndarray:
        """Means over each new pixel's area. What the scanner cannot see from all sides is air."""
        rows, columns = (
            _overlaps(centres(size, pixel), pixel, centres(count, step), step)
            for count, step in zip(self.hu.shape, self.spacing, strict=True)
        )
        above_air = rows @ (self.hu - np.float32(AIR)) @ columns.T
        return (above_air * (radii(size, 1.0) < size / 2) + AIR).round().astype(np.int16)


def upright(hu: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, tuple[float, float]]:
    """The image and its spacing. `steps` (2, 3) are the mm from one row to the next and from
    one column to the next, towards the patient's left, back and head."""
    lengths = np.linalg.norm(steps, axis=1)
    if not (lengths > 0).all():
        raise Unusable("its pixel spacing or orientation is zero")
    if abs(np.cross(*steps)[2]) < AXIAL * lengths.prod():
        raise Unusable("not axial (a coronal or sagittal image)")
    if abs(steps[0, 0]) / lengths[0] > abs(steps[0, 1]) / lengths[0]:
        hu, steps, lengths = hu.T, steps[::-1], lengths[::-1]
    hu = hu[:: int(np.sign(steps[0, 1])), :: int(np.sign(steps[1, 0]))]
    return hu, (float(lengths[0]), float(lengths[1]))


def cleaned(hu: np.ndarray) -> np.ndarray:
    """Untagged padding lies far below air, and must not bleed into its neighbours."""
    return np.nan_to_num(hu, nan=AIR).clip(AIR, DENSEST).astype(np.float32)


def require_hounsfield(hu: np.ndarray) -> None:
    if not (hu < BODY).any():
        raise Unusable("not in HU, as nothing in it is near air (labels, MR or scaled values?)")
    require_no_offset(hu)


def require_no_offset(hu: np.ndarray) -> None:
    """Stored values that nobody rescaled have air near 0 and tissue near 1000, perhaps in padding.
    True bone at 1000 HU never outweighs both the softer bone and the air around it."""
    _, air, _, bone, _, dense, _ = counts = np.histogram(hu, [-1e9, *BANDS, 1e9])[0]
    if dense > max(0.05 * counts[1:].sum(), 2 * bone, 4 * air):
        raise Unusable("not in HU, as its tissue is near 1000 (stored values, without a rescale?)")


def _overlaps(new: np.ndarray, width: float, old: np.ndarray, step: float) -> np.ndarray:
    shared = (width + step) / 2 - np.abs(new[:, None] - old)
    return (shared.clip(0, min(width, step)) / width).astype(np.float32)
