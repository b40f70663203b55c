"""DICOM: single slices, and enhanced multi-frame files."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.pixels import get_decoder, pixel_array
from pydicom.uid import (
    UID,
    ExplicitVRBigEndian,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
    MediaStorageDirectoryStorage,
)

from cipbench_ct.geometry import AIR
from cipbench_ct.scans.slices import Slice, Unusable, cleaned, require_no_offset, upright

NOT_SLICES = {"LOCALIZER": "a scout", "MIP": "a projection", "SCREEN SAVE": "a screenshot"}
HOUNSFIELD = re.compile(r"H\.?U\.?|HOUND?SFIELD.*", re.IGNORECASE)
FIRST_TAGS = (b"\x02\x00", b"\x08\x00", b"\x00\x08")  # the groups that a bare data set starts with
SYNTAXES: dict[Any, UID] = {  # by whether the value types are implicit, and the bytes little-endian
    (True, True): ImplicitVRLittleEndian,
    (False, True): ExplicitVRLittleEndian,
    (False, False): ExplicitVRBigEndian,
}


def read_dicom(path: Path) -> Iterator[Slice]:
    with warnings.catch_warnings(action="ignore"):  # they can quote a patient's details
        _require_ct(data := _data_set(path))
        patient, series = (str(data.get(k, "")).strip() for k in ("PatientID", "SeriesInstanceUID"))
        patient = patient or str(data.get("PatientName", ""))
        frames = pixel_array(data).reshape(-1, data.Rows, data.Columns)
        slices = [_slice(data, number, one, patient, series) for number, one in enumerate(frames)]
    yield from slices


def _data_set(path: Path) -> pydicom.FileDataset:
    """Older archives leave out the preamble, and the transfer syntax with it."""
    with path.open("rb") as file:
        start = file.read(132)
    if start[128:] != b"DICM" and start[:2] not in FIRST_TAGS:
        raise Unusable("not DICOM, NIfTI or HDF5")
    data = pydicom.dcmread(path, force=True)
    if "TransferSyntaxUID" not in data.file_meta:
        data.file_meta.TransferSyntaxUID = SYNTAXES[data.original_encoding]
    return data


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
    if not HOUNSFIELD.fullmatch(kind := str(tag(rescale, "RescaleType", "HU")).strip()):
        raise Unusable(f"not in HU, as its RescaleType is {kind}")
    hu = stored * float(tag(rescale, "RescaleSlope")) + float(tag(rescale, "RescaleIntercept"))
    require_no_offset(hu)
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
    return Slice(*image, patient, (series, height), study=str(data.get("StudyInstanceUID", "")))
