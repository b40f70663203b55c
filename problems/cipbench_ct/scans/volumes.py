"""NIfTI volumes, and LoDoPaB's ground truth (Leuschner et al. 2021)."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import nibabel
import numpy as np

from cipbench_ct.scans.slices import Slice, Unusable, cleaned, require_hounsfield, upright

PADDING = -2000.0
MILLIMETRES = {"meter": 1000.0, "micron": 0.001}
LODOPAB_SIZE, LODOPAB_WIDTH = 362, 260.0  # pixels and mm


def read_nifti(path: Path) -> Iterator[Slice]:
    image: Any = nibabel.squeeze_image(nibabel.load(path))
    if image.ndim != 3:
        raise Unusable(f"its shape is {image.shape}, not a volume's")
    if not (image.header["sform_code"] or image.header["qform_code"]):
        raise Unusable("its header gives no orientation")
    units = MILLIMETRES.get(image.header.get_xyzt_units()[0], 1.0)
    image = nibabel.as_closest_canonical(image)
    require_hounsfield(values := np.nan_to_num(image.get_fdata(dtype=np.float32), nan=PADDING))
    volume = cleaned(values)
    steps = image.affine[:3, :2].T * [-units, -units, units]  # NIfTI runs right and forward
    for number in range(volume.shape[2]):
        plane = upright(volume[:, :, number], steps)
        yield Slice(*plane, str(path), ("", number))


def read_lodopab(path: Path) -> Iterator[Slice]:
    """The files name no patients, but their three published parts share none."""
    with h5py.File(path) as file:
        data = file.get("data")
        if getattr(data, "shape", ())[1:] != (LODOPAB_SIZE, LODOPAB_SIZE):
            raise Unusable("it has no dataset `data` of 362x362 images, as LoDoPaB's ground truth")
        part = re.search("train|validation|test", path.name.lower())
        split, spacing = part and part[0], LODOPAB_WIDTH / LODOPAB_SIZE
        for number, values in enumerate(data):
            hu = cleaned((81.35858 * values.T - 20) / 0.01998)
            yield Slice(hu, (spacing, spacing), f"LoDoPaB {split}", (path.name, number), split)
