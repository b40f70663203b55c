"""Scans on the problem's grid, split by patient."""

import hashlib
import math
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from cipbench.formats.splits import FEWEST_TRAINING, SPLITS, in_order, split_groups, thinned
from cipbench.support.errors import InputError, needs_extra
from cipbench.support.files import content
from cipbench.support.progress import progress, say
from cipbench_ct.anatomy import FIELD_OF_VIEW
from cipbench_ct.options import CtOptions
from cipbench_ct.scans.patients import patients_by_folder, patients_by_path

with needs_extra("scans", "Reading scans"):
    from cipbench_ct.scans.folder import NIFTI, LeftOut, files_under, slices_in

MOST_VALUES = 2**30  # pixels kept, at two bytes each


@dataclass(frozen=True)
class Scans:
    splits: dict[str, np.ndarray]
    field_of_view: float
    name: str


def load_scans(options: CtOptions) -> Scans:
    assert options.scans is not None
    files = tuple((path, content(path.resolve())) for path in files_under(options.scans))
    scans = _load(files, options.size, options.field_of_view, not options.train_on, options.patient)
    if "train" not in scans.splits or options.pairs >= len(scans.splits["train"]):
        return scans
    return replace(
        scans, splits=scans.splits | {"train": thinned(scans.splits["train"], options.pairs)}
    )


@lru_cache(maxsize=1)
def _load(
    files: tuple[tuple[Path, str], ...],
    size: int,
    field_of_view: float | None,
    trains: bool,
    patient: str,
) -> Scans:
    paths = [path for path, *_ in files]
    field_of_view = field_of_view or _needed_view(paths, size, 0 if trains else FIELD_OF_VIEW)
    left_out = LeftOut()
    patients, fixed, blank = _read(paths, size, field_of_view, patient, left_out)
    groups = split_groups(list(patients), fixed) if trains else {"test": sorted(patients)}
    counts = {split: sum(len(patients[name]) for name in groups[split]) for split in groups}
    took = f"{_several(sum(counts.values()), 'slice')} of {_several(len(patients), 'patient')}"
    if trains and (counts["train"] < FEWEST_TRAINING or not all(counts.values())):
        raise InputError(
            f"Too few patients: problem.scans holds {took}. No patient may be in two of the "
            f"{len(SPLITS)} splits, and training needs {FEWEST_TRAINING} slices. "
            f"{blank or 'Add patients.'} To test on these after training on phantoms: "
            f"--set problem.train_on=phantoms.{left_out}"
        )
    shares = "; ".join(f"{s}: {counts[s]} of {_several(len(groups[s]), 'patient')}" for s in groups)
    say(f"Took {took} ({shares}), over {field_of_view:g} mm.{blank and ' ' + blank}{left_out}")
    splits = {
        split: np.stack(in_order([patients[name] for name in names], split))
        for split, names in groups.items()
    }
    return Scans(splits, field_of_view, f"scans-{_hash(*splits.values())[:12]}")


def _read(
    paths: list[Path], size: int, field_of_view: float, told_by: str, left_out: LeftOut
) -> tuple[dict[str, list[np.ndarray]], dict[str, str | None], str]:
    """Each patient's slices in order, any split that their publisher chose, and a word on an
    identifier that tells nobody apart."""
    seen, published, studies = set(), {}, defaultdict(set)
    folders = patients_by_folder(paths)
    by_patient = defaultdict(list)
    named = patients_by_path([path for path in paths if path.name.lower().endswith(NIFTI)])
    with progress("Reading the scans") as show:
        for done, path in enumerate(paths, start=1):
            for one in slices_in(path, left_out):
                if (pixels := _hash(one.hu.copy())) in seen:
                    left_out.add(path, "a copy of another slice")
                    continue
                seen.add(pixels)
                _require_room(len(seen), size)
                image = one.resampled(size, field_of_view / size)
                ways = {"id": named.get(path, one.patient), "study": one.study}
                patient = (ways | {"folder": folders[path]})[told_by]
                studies[patient].add(one.study)
                by_patient[patient].append((one.place, pixels, image))
                published[patient] = one.split
            show(done / len(paths))
    if not by_patient:
        raise InputError(f"problem.scans holds no axial CT slice.{left_out}")

    # Patients go by their pixels from here on, so a split survives moving and renaming files.
    patients = {}
    fixed: dict[str, str | None] = {}
    for patient, slices in by_patient.items():
        name = min(pixels for _, pixels, _ in slices)
        patients[name] = [image for *_, image in sorted(slices, key=lambda entry: entry[:2])]
        fixed |= {name: published[patient]} if published[patient] else {}
    return patients, fixed, _doubt(studies, told_by)


def _doubt(studies: dict[str, set[str]], told_by: str) -> str:
    if "" in studies:
        cause = f"Files whose {'PatientID' if told_by == 'id' else 'StudyInstanceUID'} is blank"
    elif told_by == "id" and len(studies) == 1 and len(next(iter(studies.values()))) > 1:
        cause = "Several studies that have the same PatientID"
    else:
        return ""
    return (
        f"{cause} count as one patient. If each folder or each study is another patient, say so: "
        "--set problem.patient=folder or study."
    )


def _needed_view(paths: list[Path], size: int, least: float) -> float:
    widest, count = least, 0
    with progress("Measuring the bodies") as show:
        for done, path in enumerate(paths, start=1):
            for one in slices_in(path, LeftOut()):
                widest, count = max(widest, one.diameter()), count + 1
                _require_room(count, size)
            show(done / len(paths))
    return float(max(10 * math.ceil(widest / 10), 20))


def _require_room(slices: int, size: int) -> None:
    if slices * size**2 > MOST_VALUES:
        most = MOST_VALUES // size**2
        raise InputError(f"problem.scans may hold at most {most} slices at size {size}.")


def _several(count: int, word: str) -> str:
    return f"{count} {word}{'s' * (count != 1)}"


def _hash(*arrays: np.ndarray) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(a.data).digest() for a in arrays)).hexdigest()
