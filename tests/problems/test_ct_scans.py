import json
import os
import sys
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pydicom
import pytest
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate
from pydicom.fileset import FileSet

import cipbench
from cipbench import InputError
from cipbench_ct import Ct
from cipbench_ct.geometry import centres
from cipbench_ct.options import CtOptions
from cipbench_ct.scans.folder import LeftOut, files_under, slices_in
from helpers import DATA, rewrite, smoke

SPACING = (4.0, 5.0)  # between rows, and between columns


def body(level=40):
    """A liver on the left and a spine at the bottom."""
    down, right = centres(60, SPACING[0])[:, None], centres(64, SPACING[1])
    hu = np.where(np.hypot(down / 100, right / 140) < 1, level, -1000)
    hu[np.hypot(down + 20, right + 70) < 30] = 100
    hu[np.hypot(down - 60, right) < 20] = 700
    return hu


def dicom(path, stored, patient="Doe^Jane", **tags):
    data = Dataset()
    data.update(
        {
            "SOPClassUID": uid.CTImageStorage,
            "SOPInstanceUID": uid.generate_uid(),
            "Modality": "CT",
            "PatientID": patient,
            "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
            "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
            "ImagePositionPatient": [0, 0, 0],
            "PixelSpacing": list(SPACING),
            "RescaleSlope": 1,
            "RescaleIntercept": 0,
        }
        | tags
    )
    for name in [name for name, value in tags.items() if value is None]:
        delattr(data, name)
    data.set_pixel_data(np.ascontiguousarray(stored, np.int16), "MONOCHROME2", 16)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, enforce_file_format=True)
    return data


def read(path):
    left_out = LeftOut()
    return [one for file in files_under(str(path)) for one in slices_in(file, left_out)], str(
        left_out
    )


def problem(path, **options):
    return Ct(CtOptions(scans=str(path), size=32, **options))


def item(**tags):
    data = Dataset()
    data.update(tags)
    return [data]


@pytest.mark.parametrize(
    ("stored", "tags"),
    [
        (body(), {}),
        ((body() + 1024) * 2, {"RescaleSlope": 0.5, "RescaleIntercept": -1024}),
        (body()[::-1], {"ImageOrientationPatient": [1, 0, 0, 0, -1, 0]}),
        (body()[::-1, ::-1], {"ImageOrientationPatient": [-1, 0, 0, 0, -1, 0]}),
        (body().T[::-1], {"ImageOrientationPatient": [0, 1, 0, -1, 0, 0], "PixelSpacing": [5, 4]}),
        (np.where(body() == -1000, -2048, body()), {}),
        (np.where(body() == -1000, 5000, body()), {"PixelPaddingValue": 5000}),
        (
            np.where(body() == -1000, 4001, body()),
            {"PixelPaddingValue": 4000, "PixelPaddingRangeLimit": 4002},
        ),
    ],
)
def test_forms_of_a_dicom_slice(stored, tags):
    dicom("scans/IM0001", stored, **tags)
    [one], left_out = read("scans")
    assert (one.spacing, left_out) == (SPACING, "")
    assert np.array_equal(one.hu, body())


def test_enhanced_frames_have_their_own_rescale_and_place():
    frames = [
        item(
            PixelValueTransformationSequence=item(RescaleSlope=slope, RescaleIntercept=-1000),
            PlanePositionSequence=item(ImagePositionPatient=[0, 0, height]),
        )[0]
        for slope, height in ((1, 9), (0.5, 3))
    ]
    shared = item(
        PlaneOrientationSequence=item(ImageOrientationPatient=[-1, 0, 0, 0, 1, 0]),
        PixelMeasuresSequence=item(PixelSpacing=list(SPACING)),
    )
    absent = dict.fromkeys(
        ["RescaleSlope", "RescaleIntercept", "PixelSpacing", "ImageOrientationPatient"]
    )
    stored = np.stack([body(10) + 1000, 2 * (body(20) + 1000)])[..., ::-1]
    groups = {"PerFrameFunctionalGroupsSequence": frames, "SharedFunctionalGroupsSequence": shared}
    dicom("a.dcm", stored, SOPClassUID=uid.EnhancedCTImageStorage, **groups, **absent)
    slices, _ = read("a.dcm")
    assert np.array_equal([one.hu for one in slices], [body(10), body(20)])
    assert [one.place[1] for one in slices] == [9, 3]


@pytest.mark.parametrize("axes", ["RAS", "LPS", "PSL", "IAR"])
def test_nifti_in_any_axis_order(axes):
    volume = np.stack([body(10), body(20)], 2).transpose(1, 0, 2)  # to the left, back and head
    image = nibabel.Nifti1Image(np.float32(volume), np.diag([-SPACING[1], -SPACING[0], 2, 1]))
    turn = nibabel.orientations.ornt_transform(
        *map(nibabel.orientations.axcodes2ornt, ("LPS", axes))
    )
    image = image.as_reoriented(turn)
    image.set_data_dtype(np.uint16)  # which makes nibabel store a slope and an intercept
    nibabel.save(image, "sub-03_ses-1.NII.GZ")
    slices, _ = read("sub-03_ses-1.NII.GZ")
    assert np.allclose([one.hu for one in slices], [body(10), body(20)], atol=0.1)
    assert slices[0].spacing == SPACING


def test_lodopab_keeps_its_published_parts_and_its_corners():
    for level, part in ((10, "train"), (20, "validation"), (30, "test")):
        hu = np.full((5, 362, 362), float(level)) + np.arange(5)[:, None, None]
        hu[:, 200:, :100] = 500
        with h5py.File(f"ground_truth_{part}_000.hdf5", "w") as file:
            file["data"] = ((0.01998 * hu + 20) / 81.35858).swapaxes(1, 2)
    with h5py.File("observation_train_000.hdf5", "w") as file:
        file["data"] = np.zeros((2, 1000, 513))
    ct = problem(".")
    assert ct.scanner.pixel * 32 == 370
    x = ct.simulate(cipbench.Cases("test", range(5))).x
    assert sorted(x[:, 16, 16]) == [30, 31, 32, 33, 34]
    assert (x[:, 22, 8] == 500).all() and (x[:, 8, 22] < 50).all()


def patients(folder, count=6, slices=3):
    for number in range(count):
        for height in range(slices):
            name, place = f"Doe^Jane{number}", {"ImagePositionPatient": [0, 0, -height]}
            dicom(f"{folder}/{name}/{height}", body(10 * number + height), name, **place)


def test_no_patient_is_in_two_splits_or_in_any_result(cli):
    patients("Doe")
    code, out, err = cli(
        "run --problem ct --method gaussian --preset smoke --set problem.scans=Doe --json"
    )
    assert code == 0 and "Took 18 slices of 6 patients" in err
    cipbench.report("report.html")
    cipbench.fit("ct", "direct", "model", preset="smoke", settings={"problem.scans": "Doe"})
    files = [
        *Path(".cipbench").rglob("*.json"),
        *Path("model").rglob("*.json"),
        Path("report.html"),
    ]
    assert not any(
        "Doe^" in text or "=Doe" in text or '"Doe' in text
        for text in [out, *map(Path.read_text, files)]
    )
    assert json.loads(out)[0]["options"]["problem"]["pairs"] == 12

    Path("Doe").rename("moved")
    pairs = cipbench.export("ct", preset="smoke", settings={"problem.scans": "moved"})
    assert pairs["fingerprint"] == json.loads(out)[0]["fingerprint"]
    levels = {split: pairs[f"x_{split}"][:, 14, 20] for split in ("train", "validation", "test")}
    owners = [set(values // 10) for values in levels.values()]
    assert sorted(owner for split in owners for owner in split) == list(range(6))
    assert list(levels["train"][:3] % 10) == [2, 1, 0]  # by position, not by name
    assert cipbench.sample(model="model", measurements=pairs["y_test"], draws=2).shape[2:] == (
        32,
        32,
    )


def test_too_few_patients_has_a_way_on():
    patients("scans", count=2)
    with pytest.raises(InputError, match=r"6 slices of 2 patients.*problem\.train_on=phantoms"):
        problem("scans")
    record = smoke("ct", "gaussian", {"problem.scans": "scans", "problem.train_on": "phantoms"})
    assert (record["status"], len(record["per_case"]["rmse_hu"])) == ("ok", 6)


def test_what_is_left_out_is_named(capsys):
    patients("scans")
    dicom("scans/scout", body(), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    dicom("scans/coronal", body(), ImageOrientationPatient=[1, 0, 0, 0, 0, -1])
    dicom("scans/copy", body(0), "another")
    dicom("scans/air", np.full((8, 8), -1000))
    FileSet().write("scans")
    Path("scans/notes.txt").write_text("x")
    Path("scans/loop").symlink_to(Path("scans").resolve())
    problem("scans")
    said = capsys.readouterr().err
    for words in (
        "scout: a scout",
        "coronal: not axial",
        "DICOMDIR: a DICOMDIR",
        "notes.txt: not DICOM",
    ):
        assert words in said
    assert "a copy of another slice" in said and "nothing but air" in said and "Took 18" in said


def test_unusable_folders(cli, monkeypatch):
    Path("empty").mkdir()
    dicom("mr/a", body(), Modality="MR")
    dicom("cut/b", body())
    os.truncate("cut/b", 3000)
    data = dicom("packed/c", body())
    data.file_meta.TransferSyntaxUID, data.PixelData = uid.HTJ2KLossless, encapsulate([b"00"])
    data.save_as("packed/c", enforce_file_format=True)
    for folder, words in {
        "empty": ["empty is empty"],
        "absent": ["no file or folder 'absent'"],
        "mr": ["mr/a", "MR, not CT"],
        "cut": ["cut/b", "truncated"],
        "packed": ["packed/c", "High-Throughput JPEG 2000", "pylibjpeg"],
    }.items():
        code, _, err = cli(f"run --problem ct --method fbp --set problem.scans={folder}")
        assert code == 2 and all(word in err for word in words), err
    for name in [name for name in sys.modules if name.startswith("cipbench_ct.scans.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    assert (
        "pip install '.[scans]'" in cli("run --problem ct --method fbp --set problem.scans=mr")[2]
    )


def test_resampling_keeps_means_and_places():
    dicom("a", body())
    [one], _ = read("a")
    image = one.resampled(100, 3.0)
    assert (image + 1000.0).sum() * 9 == pytest.approx((body() + 1000).sum() * 20, rel=1e-3)
    assert centres(100, 3.0)[np.argwhere(image > 400)].mean(0) == pytest.approx([60, 0], abs=1)


def test_the_public_scans(check_data):
    slices, left_out = read(check_data / "ct")
    assert (len(slices), len({one.patient for one in slices})) == (49, 8)
    assert "coronal" in left_out and "example_seg.nii.gz: not in HU" in left_out
    for one in slices:
        assert one.hu.min() == -1000 and -130 < np.median(one.hu[one.hu > -300]) < 70
    for folder in ("series", "jpeg2000", "nifti"):  # where no contrast agent outshines the spine
        hu = np.stack([one.hu for one in read(check_data / "ct" / folder)[0]])
        assert np.median(np.nonzero(hu > 300)[1]) > np.median(np.nonzero(hu > -300)[1])
    volume = np.stack([one.hu for one in read(check_data / "ct/nifti/example_ct_sm.nii.gz")[0]])
    labels = np.asarray(nibabel.load(check_data / "ct/nifti/example_seg.nii.gz").dataobj)
    liver = labels[::-1, ::-1].T == 5
    assert np.median(volume[liver]) == pytest.approx(47, abs=1)
    assert np.argwhere(liver)[:, 2].mean() < 50


@pytest.mark.parametrize(
    ("pattern", "count"),
    [
        ("p{patient}_{phase}.nii", 4),
        ("CT2_{patient}_scan{number}.nii.gz", 4),
        ("case{patient}/{phase}.nii", 4),
        ("ses{number}/sub-{patient}_ct.nii", 4),
        ("images/liver_{patient}{number}.nii", 8),
    ],
)
def test_a_patients_nifti_files_stay_together(pattern, count, capsys):
    for patient in range(4):
        for number, phase in enumerate(("arterial", "venous")):
            path = Path("scans", pattern.format(patient=patient, phase=phase, number=number))
            path.parent.mkdir(parents=True, exist_ok=True)
            volume = np.stack([body(20 * patient + 2 * number + k) for k in range(2)], 2)
            nibabel.save(nibabel.Nifti1Image(volume.astype(np.int16), np.diag([4, 5, 3, 1])), path)
    problem("scans")
    assert f"16 slices of {count} patients" in capsys.readouterr().err


def test_a_scan_rewritten_in_place_is_read_again():
    patients("scans")
    before = problem("scans").recorded_options()["scans"]
    dicom("other", body(99), "Doe^Jane0")
    rewrite(
        "scans/Doe^Jane0/0",
        Path("other").read_bytes().ljust(Path("scans/Doe^Jane0/0").stat().st_size),
    )
    assert problem("scans").recorded_options()["scans"] != before
    with pytest.raises(InputError, match="would overwrite"):
        cipbench.export(
            "ct", "scans/Doe^Jane0/0", preset="smoke", settings={"problem.scans": "scans"}
        )


@pytest.mark.parametrize("name", ["signed_jpeg2000.dcm", "no_preamble.dcm"])
def test_dicom_from_other_archives(name):
    [one], _ = read(DATA / "inputs" / name)
    assert np.median(one.hu[one.hu > -500]) == pytest.approx(40, abs=2) and one.hu.min() == -1000


@pytest.mark.parametrize("syntax", ["JPEGLosslessProcess14_1", "JPEGLSLossless", "RLELossless"])
def test_lossless_compressions(syntax):
    import gdcm

    dicom("plain", body())
    reader, change, writer = (
        gdcm.ImageReader(),
        gdcm.ImageChangeTransferSyntax(),
        gdcm.ImageWriter(),
    )
    reader.SetFileName("plain")
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax)))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer.SetFileName("packed")
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()
    data = pydicom.dcmread("packed")
    data.RescaleType = "HU"
    data.save_as("packed")
    assert data.file_meta.TransferSyntaxUID.is_compressed
    assert np.array_equal(read("packed")[0][0].hu, body())


def test_values_that_are_not_hounsfield_units_are_left_out():
    dicom("unspecified", body(), RescaleType="US")
    dicom("stored", body() + 1024)
    dicom("padded", np.where(body() == -1000, -2000, body() + 1024))
    for path in (DATA / "inputs/not_hounsfield.nii.gz", "unspecified", "stored", "padded"):
        slices, left_out = read(path)
        assert not slices and "not in HU" in left_out


@pytest.mark.parametrize("identifier", ["", "ANON"])
def test_patient_ids_that_tell_nobody_apart(identifier, capsys):
    for number in range(6):
        study = uid.generate_uid()
        for height in range(2):
            place = f"scans/{number}/series{height}/image"
            dicom(place, body(10 * number + height), identifier, StudyInstanceUID=study)
    with pytest.raises(InputError, match=r"PatientID.*problem\.patient=folder or study") as error:
        problem("scans")
    assert "Add patients" not in str(error.value)
    for way in ("folder", "study"):
        problem("scans", patient=way)
        assert "12 slices of 6 patients" in capsys.readouterr().err
