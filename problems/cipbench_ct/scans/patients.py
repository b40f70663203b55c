"""Which NIfTI files are of one patient. The format has no field for it, so their paths must tell.

Taking two patients for one only makes a split coarser, but taking one for two can put a patient
among both the training and the test cases.
"""

import os
import re
from collections import Counter
from pathlib import Path

from cipbench.formats.splits import SPLITS

BIDS = re.compile(r"sub-[A-Za-z0-9]+")


def patients_by_path(paths: list[Path]) -> dict[Path, str]:
    named = {path: found[0] for path in paths if (found := BIDS.match(path.name))}
    rest = [path for path in paths if path not in named]
    return named | (_by_folder(rest) or _by_number(rest))


def patients_by_folder(paths: list[Path]) -> dict[Path, str]:
    """Each file's outermost folder that not all the files share."""
    parts = {path: path.absolute().parent.parts for path in paths}
    shared = len(Path(os.path.commonpath([Path(*own) for own in parts.values()])).parts)
    return {path: str(Path(*own[: shared + 1])) for path, own in parts.items()}


def _by_folder(paths: list[Path]) -> dict[Path, str]:
    """As in `smith/arterial.nii`: several folders, in which the same names come up."""
    names = Counter(path.name for path in paths)
    repeated = max(names.values(), default=0) > 1 or not any(re.search(r"\d", n) for n in names)
    enough = len({path.parent for path in paths}) >= len(SPLITS)
    return {path: str(path.parent) for path in paths} if repeated and enough else {}


def _by_number(paths: list[Path]) -> dict[Path, str]:
    """As in `p07_ct2.nii`: the name up to the first number that tells enough patients apart."""
    cuts = {
        path: [path.name[: number.end()] for number in re.finditer(r"\d+", path.name)]
        or [path.name]
        for path in paths
    }
    patients: dict[Path, str] = {}
    for level in range(max(map(len, cuts.values()), default=0)):
        starts = {path: cuts[path][: level + 1][-1] for path in paths}
        patients = {path: str(path.parent / start) for path, start in starts.items()}
        if len(set(starts.values())) >= len(SPLITS):
            break
    return patients
