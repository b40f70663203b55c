"""The abdomen's 44 parameters, and the ellipses that they describe.

The body and its wall are in mm. The organs are in the cavity's own frame, where it is the unit
disc, so that they keep apart in a body of any shape. Points are (right, down) in the image.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

FIELD_OF_VIEW = 350.0  # mm, which holds the largest body
WALL = 12.0  # mm of muscle
RANGES: dict[str, list[tuple[float, float]]] = {
    "body": [(-8, 8), (-8, 8), (135, 160), (100, 122), (-0.08, 0.08)],  # centre, half axes, tilt
    "fat thickness": [(8, 20)],
    "liver": [(-0.48, -0.42), (-0.24, -0.16), (0.34, 0.40), (0.50, 0.58), (0.13, 0.37)],
    "spleen": [(0.64, 0.70), (0.06, 0.14), (0.12, 0.16), (0.30, 0.38), (0.05, 0.35)],
    "right kidney": [(-0.41, -0.35), (0.60, 0.66), (0.11, 0.14)],  # centre, size
    "left kidney": [(0.33, 0.39), (0.57, 0.65), (0.11, 0.14)],
    "spine": [(0.54, 0.62), (0.14, 0.17)],  # depth, size
    "aorta": [(0.07, 0.13), (0.14, 0.22), (0.07, 0.09)],
    "stomach gas": [(0.33, 0.43), (-0.53, -0.43), (0.13, 0.20), (0.07, 0.11)],
    "bowel gas": [(0.04, 0.12), (-0.78, -0.70), (0.05, 0.08)],
    "portal vein": [(0.66, 0.76), (0.15, 0.35)],  # in the liver's frame
    "rib shift": [(-0.04, 0.04)],
    # fat, muscle, liver, spleen, kidney, blood, bone
    "HU": [(-115, -85), (40, 60), (80, 120), (100, 140), (140, 200), (200, 260), (500, 900)],
}
LOW, HIGH = np.array([bounds for group in RANGES.values() for bounds in group]).T
RIBS = np.pi / 2 + np.outer([-1, 1], [0.55, 1.0, 1.45, 1.9]).ravel()


def frames(z: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """By name, in painting order: each ellipse's HU, and its map from the unit disc to mm.

    A map is (batch, 3, 3), in homogeneous coordinates.
    """
    ends = np.cumsum([len(group) for group in RANGES.values()])
    p = dict(zip(RANGES, np.split(z.T, ends[:-1]), strict=True))
    fat, muscle, liver, spleen, kidney, blood, bone = p["HU"]
    right, down, wide, deep, tilt = p["body"]
    body, [inset] = _map(right, down, 1, 1, tilt=tilt), p["fat thickness"] + WALL
    cavity = body @ _map(0, 0, wide - inset, deep - inset)

    def organ(parameters: Sequence[ArrayLike] | np.ndarray, tilt: float = 0.0) -> np.ndarray:
        right, down, size = map(np.asarray, parameters)
        return cavity @ _map(right, down, size, 1.4 * size, tilt=tilt)

    air, lobe, spine = (
        np.full(len(z), -1000.0),
        cavity @ _map(*p["liver"][:4], tilt=p["liver"][4]),
        organ([0, *p["spine"]]),
    )
    ribs = {
        f"rib {number}": (
            bone,
            body
            @ _map(
                (wide - inset + WALL / 2) * np.cos(angle),
                (deep - inset + WALL / 2) * np.sin(angle),
                4,
                9,
                tilt=np.arctan2(wide * np.sin(angle), deep * np.cos(angle)),
            ),
        )
        for number, angle in enumerate(RIBS[:, None] + p["rib shift"])
    }
    return {
        "fat": (fat, body @ _map(0, 0, wide, deep)),
        "muscle": (muscle, body @ _map(0, 0, wide - inset + WALL, deep - inset + WALL)),
        "cavity": (fat, cavity),
        "liver": (liver, lobe),
        "portal vein": (blood, lobe @ _map(*p["portal vein"], 0.11, 0.1)),
        "spleen": (spleen, cavity @ _map(*p["spleen"][:4], tilt=p["spleen"][4])),
        "right kidney": (kidney, organ(p["right kidney"], tilt=-0.6)),
        "left kidney": (kidney, organ(p["left kidney"], tilt=0.6)),
        "aorta": (blood, organ(p["aorta"])),
        "stomach gas": (air, cavity @ _map(*p["stomach gas"], tilt=0.5)),
        "bowel gas": (air, organ(p["bowel gas"])),
        "spinous process": (bone, spine @ _map(0, 1.35, 0.25, 0.6)),
        "spine": (bone, spine),
        "marrow": (0.3 * bone, spine @ _map(0, 0, 0.78, 0.78)),
        **ribs,
    }


def _map(*values: ArrayLike, tilt: ArrayLike = 0.0) -> np.ndarray:
    """Stretch, turn clockwise, then shift: (right, down, wide, deep), each a number or (batch,)."""
    right, down, a, b, turn = np.broadcast_arrays(*values, tilt)
    cos, sin, zero = np.cos(turn), np.sin(turn), np.zeros(turn.shape)
    rows = [[a * cos, -b * sin, right], [a * sin, b * cos, down], [zero, zero, zero + 1]]
    return np.moveaxis(np.array(rows), (0, 1), (-2, -1))
