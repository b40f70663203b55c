"""DICOM: single slices, and enhanced multi-frame files."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.errors import InvalidDicomError
from pydicom.pixels import get_decoder, iter_pixels
from pydicom.uid import UID, MediaStorageDirectoryStorage

from cipbench_ct.geometry import AIR
from cipbench_ct.scans.slices import Slice, Unusable, cleaned, upright

NOT_SLICES = {"LOCALIZER": "a scout", "MIP": "a projection", "SCREEN SAVE": "a screenshot"}
NOT_HU = {"OD", "ED", "EDW", "MGML", "Z_EFF", "PCT", "HU_MOD"}  # other rescale types


def read_dicom(path: Path) -> Iterator[Slice]:
    with warnings.catch_warnings(action="ignore"):  # they can quote a patient's details
        try:
            data = pydicom.dcmread(path)
        except InvalidDicomError:
            raise Unusable("not DICOM, NIfTI or HDF5") from None
        _require_ct(data)
        patient, series = (str(data.get(k, "")).strip() for k in ("PatientID", "SeriesInstanceUID"))
        patient = patient or str(data.get("PatientName", ""))
        slices = [
            _slice(data, number, stored, patient, series)
            for number, stored in enumerate(iter_pixels(data))
        ]
    yield from slices


def _require_ct(data: pydicom.Dataset) -> None:
    if data.file_meta.get("MediaStorageSOPClassUID") == MediaStorageDirectoryStorage:
        raise Unusable("a DICOMDIR index")
    if data.get("Modality", "CT") != "CT":
        raise Unusable(f"its modality is {data.Modality}, not CT")
    for word, what in NOT_SLICES.items():
        if word in data.get("ImageType", ()):
            raise Unusable(f"{what}, not a slice")
    if "PixelData" not in data:
        raise Unusable("it has no pixel data, so it is truncated or is no image")
    if data.get("SamplesPerPixel", 1) != 1:
        raise Unusable("a colour image")
    syntax = UID(data.file_meta.TransferSyntaxUID)
    decoder = get_decoder(syntax)
    if not decoder.is_available:
        raise Unusable(
            f"no decoder for its transfer syntax, {syntax.name}, is installed "
            f"(any of: {'; '.join(decoder.missing_dependencies)})"
        )


def _slice(data: Any, number: int, stored: np.ndarray, patient: str, series: str) -> Slice:
    def tag(group: str, name: str, default: Any = None) -> Any:
        """An enhanced file keeps these for each frame, or once for all."""
        holders = [
            *data.get("PerFrameFunctionalGroupsSequence", [])[number : number + 1],
            *data.get("SharedFunctionalGroupsSequence", []),
        ]
        for holder in [*(item for one in holders for item in one.get(group, [])), data]:
            if holder.get(name) not in (None, ""):
                return holder.get(name)
        if default is None:
            raise Unusable(f"it has no {name}")
        return default

    rescale = "PixelValueTransformationSequence"
    if (kind := tag(rescale, "RescaleType", "HU")) in NOT_HU:
        raise Unusable(f"its values are {kind}, not HU")
    hu = stored * float(tag(rescale, "RescaleSlope")) + float(tag(rescale, "RescaleIntercept"))
    if data.get("PixelPaddingValue") is not None:
        limits = [
            data.PixelPaddingValue,
            data.get("PixelPaddingRangeLimit", data.PixelPaddingValue),
        ]
        # The tag's sign is often written wrongly, so it is read as the pixels are.
        low, high = np.sort(np.array(limits).astype(stored.dtype))
        hu[(stored >= low) & (stored <= high)] = AIR
    cosines = np.array(tag("PlaneOrientationSequence", "ImageOrientationPatient"), float)
    spacing = np.array(tag("PixelMeasuresSequence", "PixelSpacing"), float)
    height = float(tag("PlanePositionSequence", "ImagePositionPatient", [0, 0, number])[2])
    image = upright(cleaned(hu), cosines.reshape(2, 3)[::-1] * spacing[:, None])
    return Slice(*image, patient, (series, height))
