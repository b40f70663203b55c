"""What `pairs` reads, `sample` and `score` read too, and `export` and `sample` write."""

from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
from scipy.io import loadmat, savemat

import cipbench
from cipbench import InputError
from cipbench.formats.given import read_measurements
from helpers import everything, export

RNG = np.random.default_rng(0)
Y = RNG.normal(size=(5, 4)).round(4)
KINDS = ["npz", "mat", "h5", "nc", "csv", "tsv", "txt"]


def read(source, shape=(4,), name="y", axis="auto"):
    return read_measurements(source, shape, name, axis)


def lines(rows, separator=","):
    return "\n".join(separator.join(map(str, row)) for row in rows)


@pytest.mark.parametrize(
    "text",
    [
        lines(Y),
        "# made on 3 May\n" + lines(Y, " "),
        lines(Y, ";").replace(".", ","),
        "My probes\n\np1,p2,p3,p4\n,V,V,V\n" + lines(Y),
        "p10,p9,p8,p7\n" + lines(Y[:, ::-1]),
        "0,1,2,3\n" + lines(Y),
        ",0,1,2,3\n" + lines([[n, *row] for n, row in enumerate(Y)]),
        "who,s_1,s_2,s_3,s_4\n" + lines([["me", *row] for row in Y]),
        "y4,x1,y1,y2,y3\n" + lines([[row[3], 9, *row[:3]] for row in Y]),
        lines(Y.T),
    ],
)
def test_measurements_as_text(text):
    Path("y.csv").write_text(text)
    assert np.allclose(read("y.csv"), Y)


def test_columns_of_other_names_have_no_order_of_their_own():
    Path("y.csv").write_text("d,c,b,a\n" + lines(Y[:, ::-1]))
    with pytest.raises(InputError, match=r"in the problem's order, as in y\.csv:d,c,b"):
        read("y.csv")
    assert np.allclose(read("y.csv:a,b,c,d"), Y)


def test_measurements_in_any_format_by_their_name():
    savemat("y.mat", {"Y": Y.T, "note": "hello"})
    np.savez("y.npz", probes=Y, other=Y + 1)
    with h5py.File("y.h5", "w") as file:
        file["deep/probes"] = Y[:, :2] + 1j * Y[:, 2:]
    with netCDF4.Dataset("y.nc", "w") as file:
        axes = file.createDimension("run", 5), file.createDimension("y", 4)
        file.createVariable("y", "f8", axes[1:])[:] = range(4)
        file.createVariable("probes", "f8", axes)[:] = Y
    for source in ("y.mat", "y.npz:probes", "y.h5", "y.nc"):
        assert np.allclose(read(source), Y)
    assert np.allclose(read("y.npz", name="probes"), Y)
    with pytest.raises(InputError, match=r"choose one as y\.npz:NAME"):
        read("y.npz")
    savemat("y.mat", {"y": Y[:4]})
    with pytest.raises(InputError, match="--case-axis"):
        read("y.mat")
    assert np.allclose(read("y.mat", axis="last"), Y[:4].T)
    savemat("y.mat", {"y": Y[0][:, None]})
    assert np.allclose(read("y.mat"), Y[:1])


def test_a_complex_wave_field_is_two_channels():
    fields = RNG.normal(size=(3, 2, 6, 6))
    assert np.allclose(read(fields[:, 0] + 1j * fields[:, 1], (2, 6, 6)), fields)
    with pytest.raises(InputError, match="each complex value counts as two"):
        read(fields[:, 0] + 0j, (6, 6))


def test_a_model_finds_its_own_columns_in_any_order(cli):
    values = RNG.normal(size=(200, 3))
    np.savetxt("runs.csv", values, delimiter=",", header="k,hot,cold")
    options = {"problem.path": "runs.csv", "problem.x": "k", "problem.y": "hot,cold"}
    cipbench.fit("pairs", "gaussian", "model", preset="smoke", settings=options)
    np.savetxt("new.csv", values[:3, :0:-1], delimiter=",", header="cold,hot")
    assert cli("sample --model model --measurements new.csv --output d.npy")[0] == 0
    assert np.array_equal(
        np.load("d.npy"), cipbench.sample(None, None, values[:3, 1:], model="model")
    )
    code, _, err = cli("sample --model model --measurements new.csv:hot,cold --output new.csv")
    assert code == 2 and "would overwrite" in err


@pytest.mark.parametrize("kind", KINDS)
def test_cases_go_out_and_draws_come_back(kind, cli):
    pairs = cipbench.export("gaussian", f"cases.{kind}", preset="smoke")
    independent = {
        "npz": lambda: np.load("cases.npz")["y_test"],
        "mat": lambda: loadmat("cases.mat")["y_test"],
        "h5": lambda: h5py.File("cases.h5")["y_test"][()],
        "nc": lambda: netCDF4.Dataset("cases.nc")["y_test"][:],
    }
    if kind in independent:
        assert np.array_equal(independent[kind](), pairs["y_test"])
    else:
        again = everything(export(f"cases.{kind}"), "y")
        assert np.array_equal(np.sort(again, 0), np.sort(everything(pairs, "y"), 0))
    asked = "gaussian", "gaussian", pairs["y_test"], 12
    draws = cipbench.sample(*asked, preset="smoke", output=f"draws.{kind}")
    assert np.array_equal(draws, cipbench.sample(*asked, preset="smoke"))
    assert np.allclose(read(f"draws.mean.{kind}", (10,)), draws.mean(1), atol=1e-6)
    scored = (cipbench.score("gaussian", "n", d, preset="smoke") for d in (draws, f"draws.{kind}"))
    assert next(scored)[0]["per_case"] == next(scored)[0]["per_case"]


def test_draws_from_matlab_and_fingerprints_in_any_form():
    pairs = cipbench.export("gaussian", preset="smoke")
    draws, mark = RNG.normal(size=(16, 5, 10)), str(pairs["fingerprint"])
    [expected] = cipbench.score("gaussian", "n", draws, preset="smoke")
    for text, right in ((mark, True), ("0" * 20, False)):
        codes = np.frombuffer(text.encode(), np.uint8)
        for index, form in enumerate([text.encode(), [text], [text.encode()], codes]):
            np.savez(f"d{index}.npz", draws=draws, fingerprint=form)
        savemat("d4.mat", {"samples": draws.T, "fingerprint": text})
        with h5py.File("d5.h5", "w") as file:
            file["draws"], file.attrs["fingerprint"] = draws, text
        for path in Path().glob("d?.*"):
            if right:
                [record] = cipbench.score("gaussian", "n", path, preset="smoke")
                assert record["per_case"] == expected["per_case"]
            else:
                with pytest.raises(InputError, match="fingerprint is 0000"):
                    cipbench.score("gaussian", "n", path, preset="smoke")


@pytest.mark.parametrize(("name", "words"), [("c.xlsx", "should end in"), ("c.csv", "not fields")])
def test_a_format_that_cannot_be_written_is_refused_before_the_work(name, words):
    with pytest.raises(InputError, match=words):
        cipbench.export("heat", name)
    assert not list(Path().iterdir())
