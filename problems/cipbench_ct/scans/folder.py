"""Finds every slice under a path, and keeps the reason for each file that gives none."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from cipbench.support.errors import InputError, describe
from cipbench_ct.geometry import BODY
from cipbench_ct.scans.dicom import read_dicom
from cipbench_ct.scans.slices import Slice, Unusable
from cipbench_ct.scans.volumes import read_lodopab, read_nifti

NIFTI = (".nii", ".nii.gz")
READERS = {NIFTI: read_nifti, (".h5", ".hdf5"): read_lodopab}
NAMED = 3  # files for each reason


def files_under(paths: str) -> list[Path]:
    """Each file once, through links. Several paths are separated as in PATH."""
    found: dict[Path, Path] = {}
    entered = set()
    for root in (Path(path).expanduser() for path in paths.split(os.pathsep)):
        if not (paths.strip() and root.exists()):
            raise InputError(f"problem.scans: there is no file or folder '{root}'.")
        if root.is_file():
            found.setdefault(root.resolve(), root)
        for folder, folders, names in os.walk(root, followlinks=True):
            if Path(folder).resolve() in entered:
                folders.clear()
                continue
            entered.add(Path(folder).resolve())
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for path in (Path(folder, name) for name in sorted(names) if name[0] != "."):
                if path.is_file():
                    found.setdefault(path.resolve(), path)
    if not found:
        raise InputError(f"problem.scans: the folder {paths} is empty.")
    return list(found.values())


class LeftOut:
    def __init__(self) -> None:
        self._files: dict[str, list[Path]] = defaultdict(list)

    def add(self, path: Path, reason: str) -> None:
        self._files[reason].append(path)

    def __str__(self) -> str:
        lines = []
        for reason, paths in self._files.items():
            files = list(dict.fromkeys(paths))
            more = f" and {len(files) - NAMED} more" if len(files) > NAMED else ""
            lines.append(f"\n  Left out {', '.join(map(str, files[:NAMED]))}{more}: {reason}.")
        return "".join(lines)


def slices_in(path: Path, left_out: LeftOut) -> Iterator[Slice]:
    name = path.name.lower()
    read = next((read for end, read in READERS.items() if name.endswith(end)), read_dicom)
    try:
        slices = list(read(path))
    except Unusable as reason:
        left_out.add(path, str(reason))
    except MemoryError:
        raise
    except Exception as error:  # a damaged file can fail anywhere in three libraries
        left_out.add(
            path, f"truncated or damaged ({' '.join(describe(error).split()).rstrip('.')})"
        )
    else:
        for one in slices:
            if (one.hu > BODY).any():
                yield one
            else:
                left_out.add(path, "slices with nothing but air")
