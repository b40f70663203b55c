import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

import cipbench
from cipbench import InputError
from cipbench.formats.numerals import to_number
from helpers import everything, export, smoke

RNG = np.random.default_rng(0)
X = (RNG.normal(size=(40, 2)) * [1, 3000]).round(4)
Y = (X[:, :1] + RNG.normal(size=(40, 3))).round(4)
HEADER = ["x1", "x2", "y1", "y2", "y3"]


def same(a, b):
    return a.keys() == b.keys() and all(np.array_equal(a[key], b[key]) for key in a)


def lines(separator=",", form="{}".format, header=HEADER):
    return [separator.join(header), *(separator.join(map(form, row)) for row in np.hstack([X, Y]))]


def german(value):
    return f"{value:,.4f}".translate(str.maketrans(",.", ".,"))


@pytest.fixture
def clean():
    np.savez("clean.npz", x=X, y=Y)
    pairs = export("clean.npz")
    assert sorted(map(tuple, everything(pairs, "x"))) == sorted(map(tuple, np.float32(X)))
    return pairs


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(lines()),
        "\ufeff" + "\r\n".join(lines(";", lambda v: str(v).replace(".", ","))) + "\r\n",
        "\n".join(lines(";", german)),
        "\n".join(lines(",", lambda v: f'"{german(v)}"')),
        "\r".join(lines("\t", header=[name.upper() for name in HEADER])),
        "Runs of 3 May, second try\n\n" + "\n\n,,,,\n".join(lines(", ")),
        "\n".join(f"{row or ''},{line}," for row, line in enumerate(lines())),
        "\n".join([lines()[0], *lines()[:0:-1]]),
    ],
)
def test_a_csv_as_people_save_it(text, clean):
    Path("pairs.CSV").write_bytes(text.encode())
    assert same(export("pairs.CSV"), clean)


def test_named_columns_and_rows_with_gaps(clean, capsys):
    rows = [*lines(header=["mass", "Depth (m)", "a", "b", "c"]), "1,,2,3,4", "1,2,NaN,3,#N/A"]
    Path("p.csv").write_text("\n".join(rows))
    assert same(export("p.csv", x="mass, depth (m)", y="a,b,c"), clean)
    assert "Left out 2 of 42 with NaN" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x;y\n1,234;5\n", r"line 2, column 'x': '1,234' could have decimals or thousands"),
        ("x,y\n1,5,2,5\n", "line 2: there are 4 values"),
        ("x,y\n0.5,2\n\n3 m,4\n", "line 4, column 'x': '3 m' is not a number"),
        ("x;y\n0.5;2,5\n", "'2,5' is not a number with a decimal point"),
        ("xx,y\n1,2\n", "Did you mean 'xx'"),
        ("x,x,y\n1,2,3\n", "several columns are named 'x'"),
        ("x,y\n1,2\n", "too few"),
        ("x,y\n", "expected some cases"),
        ("", "Unknown column 'x'"),
        ("x,y,\xb5\n1,2,3", "not UTF-8"),
    ],
)
def test_a_csv_that_cannot_be_read(text, message):
    Path("p.csv").write_bytes(text.encode("latin-1"))
    with pytest.raises(InputError, match=message):
        export("p.csv")


@given(st.floats(-1e12, 1e12), st.sampled_from(["{!r}", "{:,.3f}", "{:E}", "{:+.0f}"]))
def test_numerals(value, form):
    text = form.format(value)
    swapped, expected = text.translate(str.maketrans(",.", ".,")), float(text.replace(",", ""))
    assert to_number(Path(), (1, "x", text), "point") == expected
    assert to_number(Path(), (1, "x", swapped), "comma") == expected


def test_hdf5_and_matlab(clean):
    with h5py.File("p.h5", "w") as file:
        file["runs/theta"], file["runs/Data"] = X, Y
    assert same(export("p.h5", x="runs/theta", y="/runs/data"), clean)
    savemat("last.mat", {"X": X.T, "Y": Y.T})
    assert same(export("last.mat"), clean)
    with h5py.File("new.mat", "w", userblock_size=512) as file:
        file["x"], file["y"] = X.T, Y.T
    with Path("new.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    assert same(export("new.mat"), clean)
    savemat("either.mat", {"x": RNG.normal(size=(9, 5, 30)), "y": RNG.normal(size=(9, 5, 30))})
    with pytest.raises(InputError, match="case_axis"):
        export("either.mat")
    assert export("either.mat", case_axis="last")["x_train"].shape[1:] == (9, 5)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({"x": np.array([Trap()] * 40), "y": Y}, {}, "object array"),
        ({"x": X, "y": Y[1:]}, {}, "differ in their number of cases"),
        ({"x": X, "why": Y}, {}, "Unknown array 'y'"),
        ({"x": 1e12 + X, "y": Y}, {}, "Subtract its level"),
        ({"x": X, "y": Y}, {"bounds": "[0,null]"}, r"beyond problem\.bounds"),
        ({"x": X, "y": Y}, {"noise": 1}, r"both problem\.y_clean"),
    ],
)
def test_arrays_that_are_refused(arrays, options, message):
    np.savez("p.npz", **arrays)
    with pytest.raises(InputError, match=message):
        export("p.npz", **options)
    assert not Path("unpickled").exists()


def test_groups_and_repeated_fields_stay_together():
    owner = np.arange(60) // 3
    fields = owner[:, None, None] + np.zeros((3, 4))
    np.savez("p.npz", x=fields, v=fields[:, 0], y=RNG.normal(size=60), who=owner.astype(str))
    for pairs in (export("p.npz"), export("p.npz", x="v", groups="who")):
        owners = [set(pairs[f"x_{split}"].flat) for split in ("train", "validation", "test")]
        assert sorted(one for split in owners for one in split) == list(range(20))


def test_channels_a_mask_and_fresh_noise():
    mask = np.add.outer(np.arange(9), np.arange(13)) < 15
    x = np.where(mask, RNG.uniform(1, 2, (200, 2, 9, 13)), np.nan)
    clean = x[:, 0, :4, :5]
    np.savez("p.npz", x=x, y=clean + 0.1 * RNG.normal(size=clean.shape), c=clean, m=mask)
    options = {"path": "p.npz", "mask": "m", "y_clean": "c", "noise": 0.1, "bounds": [1, 2]}
    settings = {f"problem.{key}": value for key, value in options.items()}
    assert cipbench.check(problem="pairs", settings=settings).passed
    settings |= {"method.examples": 256, "method.width": 8}
    assert smoke("pairs", "csgm", settings)["fresh_noise"] is True
    cipbench.fit("pairs", "csgm", "model", preset="smoke", settings=settings)
    Path("p.npz").unlink()
    [draws] = cipbench.sample(model="model", measurements=clean[0], draws=4)
    assert not draws[..., ~mask].any() and 1 <= draws[..., mask].min() < draws.max() <= 2


def test_units_change_nothing_and_an_edited_file_is_read_again():
    x = RNG.normal(size=(400, 2))
    scores = []
    for unit in (2.0**-30, 2.0**20):
        np.savez("p.npz", x=unit * x, y=unit * np.tanh(x), who=np.arange(400))
        record = smoke("pairs", "csgm", {"problem.path": "p.npz", "problem.groups": "who"})
        scores.append(record["metrics"]["energy_score"] / unit)
    assert scores[0] == pytest.approx(scores[1], rel=0.02)
    assert len(json.loads(cipbench.leaderboard(format="json"))) == 4
