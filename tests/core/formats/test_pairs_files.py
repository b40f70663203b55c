"""Files of pairs as people save them: each gives its true values, or names why it cannot."""

import shutil
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.io import savemat

import cipbench
from cipbench import InputError
from helpers import DATA, everything, export, smoke

INPUTS = DATA / "inputs"
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(40, 3)).round(5), RNG.normal(size=(40, 4)).round(5)
NAMES = ["x1", "x2", "x3", "y1", "y2", "y3", "y4"]


def holds(pairs, x=X, y=Y, tolerance=1e-6):
    found = np.hstack([everything(pairs, name).reshape(len(x), -1) for name in "xy"])
    wanted = np.hstack([values.reshape(len(x), -1) for values in (x, y)])
    shapes = pairs["x_test"].shape[1:], pairs["y_test"].shape[1:]
    order = [np.argsort(values[:, -1]) for values in (found, wanted)]
    return shapes == (x.shape[1:], y.shape[1:]) and np.allclose(
        found[order[0]], wanted[order[1]], atol=tolerance
    )


def table(header, separator=",", before=(), after=(), label=None):
    cells = [[*([label.format(n)] if label else []), *row] for n, row in enumerate(np.c_[X, Y])]
    lines = [separator.join(map(str, row)) for row in cells]
    Path("p.csv").write_text("\n".join([*before, header, *lines, *after]))
    return "p.csv"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[(name, {}) for name in ("commented_header.csv", "spaces.txt", "row_names.tsv")],
        *[(name, {}) for name in ("workspace.mat", "links.h5")],
        ("labels.mat", {"groups": "run"}),
    ],
)
def test_one_set_of_pairs_in_six_files(name, options):
    values = np.loadtxt(INPUTS / "spaces.txt")
    assert holds(export(INPUTS / name, **options), values[:, :3], values[:, 3:], 1e-5)


@pytest.mark.filterwarnings("ignore")
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(
        ["# ", "#", "% ", "//", "! ", "## ", "* ", "@ ", "-- ", "REM ", "# Names: ", ""]
    ),
    st.sampled_from([",", ", ", ";", "\t", " ", "   ", "|"]),
    st.sampled_from(["{}", '"{}"', "{} [m]", "{} (m/s)"]),
    st.sampled_from([[], ["# Samples of x and y, 3 May", "# x = 3", ""], ["Runs of x, y"]]),
    st.sampled_from([[], ["# done in 3 s"]]),
    st.integers(0, 1),
)
def test_a_header_whatever_its_mark_and_separator(mark, separator, form, before, after, first):
    names = [form.format(f"{name[0]}{int(name[1]) - 1 + first}") for name in NAMES]
    assert holds(export(table(mark + separator.join(names), separator, before, after)))


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        (("x,x.1,x.2,y,y.1,y.2,y.3",), {}),
        (('"x[1,1]","x[1,2]","x[2,1]",y1,y2,y3,y4',), {}),
        (('"k, upper","k, lower",c,y1,y2,y3,y4',), {"x": "k, upper,k, lower,c"}),
        (("a,b;c;d;y1;y2;y3;y4", ";"), {"x": '"a,b",c,d'}),
        (("#\t" + "\t".join(NAMES), "\t"), {}),
        (("#," + ",".join(NAMES), ",", (), (), "{}"), {}),
        (("id," + ",".join(NAMES), ",", (), (), "#{}"), {}),
        ((" ".join(NAMES), " ", (), (), '"run {}"'), {}),
        ((",".join(NAMES) + "\nm,m,s,V,V,V,V",), {}),
        (("n," + ",".join(NAMES), ",", (), ["Mean:" + ",0.1" * 7, "SD" + ",1" * 7], "r{}"), {}),
        ((",".join(NAMES), ",", (), ["TOTAL" + ",0.1" * 6]), {}),
    ],
)
def test_other_tables(arguments, options):
    assert holds(export(table(*arguments), **options))


@pytest.mark.parametrize(
    ("header", "after", "message"),
    [
        ("x,x_1,x_2,y1,y2,y3,y4", (), "could be the column of that name, or also"),
        ("start x0,x1,x2,y1,y2,y3,y4", (), "is the column 'start x0' one of 'x'"),
        (",".join(NAMES), [",".join(f"{v:.3f}" for v in np.c_[X, Y].sum(0))], "42: .* the total"),
        (",".join(NAMES), [",".join(f"{v:.3f}" for v in np.c_[X, Y].mean(0))], "42: .* the mean"),
        ("", (), "has no header"),
    ],
)
def test_tables_that_are_ambiguous(header, after, message):
    with pytest.raises(InputError, match=message):
        export(table(header, after=after))


def test_a_row_of_totals_is_no_case(capsys):
    x = everything(export(INPUTS / "total.csv"), "x")
    assert x.shape == (200, 3) and x.max() < 7 and "lines 202" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("x", "y", "cases"),
    [
        ((64, 500), (64, 500), None),
        ((16, 16, 90), (16, 16, 90), None),
        ((16, 16, 10), (16, 10), None),
        ((30, 30), (30, 30), None),
        ((50, 20), (49, 20), None),
        ((500, 64), (500, 64), 500),
        ((10, 16, 16), (10, 16, 16), 10),
        ((3, 90), (3, 90), 90),
        ((16, 16, 10), (40, 10), 10),
    ],
)
@pytest.mark.parametrize("kind", ["npz", "h5"])
def test_the_axis_of_the_cases_is_never_guessed(x, y, cases, kind):
    arrays = {"x": RNG.normal(size=x), "y": RNG.normal(size=y)}
    np.savez("p.npz", **arrays)
    with h5py.File("p.h5", "w") as file:
        file.update(arrays)
    if cases:
        assert len(everything(export(f"p.{kind}"), "x")) == cases
        return
    with pytest.raises(InputError, match="case_axis"):
        export(f"p.{kind}")
    last = (np.moveaxis(array, -1, 0) for array in arrays.values())
    assert holds(export(f"p.{kind}", case_axis="last"), *last)


def test_each_value_keeps_its_spread_or_the_file_is_refused():
    with pytest.raises(InputError, match="'x': float32 cannot hold how value 1 varies"):
        export(INPUTS / "time_and_distance.npz")
    long, fields = 1e3 * RNG.normal(size=(40, 50)), 1e3 * RNG.normal(size=(40, 2, 4, 4))
    long[:, 7], fields[:, 1] = 1e9 + X[:, 0], 300 + 1e-9 * fields[:, 1]
    stamps = np.c_[17 * 10**17 + np.arange(40), np.arange(40)]
    for y, place in ((long, "8"), (fields, "2, "), (stamps, "1"), (Y * [1, 1e-50, 1, 1], "2")):
        np.savez("p.npz", x=X, y=y)
        with pytest.raises(InputError, match=f"how value {place}"):
            export("p.npz")
    pulses = np.exp(-((np.linspace(-30, 30, 64) - X[:, :1]) ** 2))
    for y in (pulses, 300 + pulses, np.c_[Y, 0.1 + 1e-17 * X]):
        np.savez("p.npz", x=X, y=y)
        assert len(everything(export("p.npz"), "y")) == 40


@pytest.mark.parametrize("name", ["p.nc", "p.h5"])
def test_failed_runs_are_left_out(name):
    y = everything(export(shutil.copy(INPUTS / "failed_runs.nc", name)), "y")
    assert y.shape == (197, 4) and np.abs(y).max() < 10


@pytest.mark.parametrize(
    ("name", "form"), [("p.nc", "NETCDF3_CLASSIC"), ("p.nc", "NETCDF4"), ("p.h5", "NETCDF4")]
)
def test_netcdf_packing_and_rows_that_were_never_written(name, form):
    with netCDF4.Dataset(name, "w", format=form) as file:
        for axis, size in {"run": 42, "p": 3, "s": 4, "letter": 5}.items():
            file.createDimension(axis, size)
        file.createVariable("x", "f4", ("run", "p"))[:41] = np.r_[X, X[:1]]
        packed = file.createVariable("y", "i2", ("run", "s"), fill_value=-32768)
        packed.scale_factor, packed.add_offset = 2e-4, 1.0
        packed[:40], packed[41] = Y, Y[0]
        labels = np.array([f"run{n // 2}" for n in range(42)], "S5").view("S1").reshape(42, 5)
        file.createVariable("who", "S1", ("run", "letter"))[:] = labels
    assert holds(export(name, groups="who"), tolerance=2e-4)


def test_hdf5_tables_fill_values_and_links():
    with h5py.File("p.h5", "w") as file:
        file["runs"] = np.rec.fromarrays([X, Y], [("x", float, 3), ("y", float, 4)])
        file["more/a"] = np.r_[X, X[:2]]
        file["more/loop"] = file["more"]
        file.create_dataset("more/b", (42, 4), float, fillvalue=-9999)[:40] = Y
        file["away"], file["broken"] = h5py.ExternalLink("q.h5", "/x"), h5py.SoftLink("/none")
    assert holds(export("p.h5")) and holds(export("p.h5", x="a", y="b"))
    with pytest.raises(InputError, match="a link to another file"):
        export("p.h5", x="away")


def test_a_group_for_each_run():
    with h5py.File("p.h5", "w") as file:
        for n in range(2000):
            file[f"run{n}/x"], file[f"run{n}/y"] = X[n % 40] + n // 40, Y[n % 40] + n // 40
    for options, words in (({}, r"'\*/x'"), ({"x": "theta"}, "4000 in all")):
        with pytest.raises(InputError, match=words) as error:
            export("p.h5", **options)
        assert len(str(error.value)) < 800
    shifts = np.arange(2000)[:, None] // 40
    tiled = (np.tile(values, (50, 1)) + shifts for values in (X, Y))
    assert holds(export("p.h5", x="*/x", y="*/y"), *tiled, 1e-4)
    with h5py.File("p.h5", "a") as file:
        del file["run3/x"], file["run5/y"]
    with pytest.raises(InputError, match="'run3' has only one of x and y"):
        export("p.h5", x="*/x", y="*/y")


def cells(items):
    array = np.empty((len(items), 1), object)
    for index, item in enumerate(items):
        array[index, 0] = item
    return array


@pytest.mark.parametrize(
    ("variables", "options"),
    [
        ({"data": {"x": X, "inner": {"y": Y}}}, {}),
        ({"data": {"a": X, "b": Y}, "a": Y}, {"x": "data.a", "y": "data/b"}),
        ({"x": sparse.csc_array(X), "y": Y}, {}),
        ({"x": cells(X), "y": cells(Y)}, {}),
        ({"runs": np.array(list(zip(X, Y, strict=True)), [("x", "O"), ("y", "O")])}, {}),
        ({"x": X, "y": Y, "who": [f"r{n // 2}" for n in range(40)]}, {"groups": "who"}),
    ],
)
def test_matlab(variables, options):
    savemat("p.mat", variables)
    assert holds(export("p.mat", **options))


def test_matlab_v7_3_has_structs_cells_sparse_and_complex_arrays():
    def typed(item, kind):
        item.attrs["MATLAB_class"] = np.bytes_(kind)
        return item

    with h5py.File("p.mat", "w", userblock_size=512) as file:
        x = typed(typed(file.create_group("data"), "struct").create_group("x"), "double")
        held, x.attrs["MATLAB_sparse"] = sparse.csc_array(X), 40
        x.update(data=held.data, ir=held.indices, jc=held.indptr)
        parts = np.rec.fromarrays([Y[:, :2].T, Y[:, 2:].T], names="real,imag")
        typed(file.create_dataset("y", data=parts), "double")
        words = [np.uint16([[114], [65 + n // 2]]) for n in range(40)]
        links = [
            typed(file.create_dataset(f"#refs#/{n}", data=word), "char").ref
            for n, word in enumerate(words)
        ]
        typed(file.create_dataset("who", data=[links], dtype=h5py.ref_dtype), "cell")
        typed(file.create_dataset("t", data=np.arange(6)), "table").attrs[
            "MATLAB_object_decode"
        ] = 3
    with Path("p.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    assert holds(export("p.mat", groups="who"))
    for path in ("p.mat", INPUTS / "workspace.mat"):
        with pytest.raises(InputError, match="table2array"):
            export(path, x="t")


def test_complex_values_are_their_two_parts():
    with np.load(INPUTS / "complex.npz") as file:
        assert holds(
            export(INPUTS / "complex.npz"), file["x"], np.c_[file["y"].real, file["y"].imag]
        )
    np.savetxt("p.txt", np.c_[X, Y[:, :2] + 1j * Y[:, 2:]], header="x1 x2 x3 y1 y2")
    assert holds(export("p.txt", x="x1"), np.c_[X[:, :1], np.zeros(40)])
    fields = RNG.normal(size=(40, 2, 5, 6))
    np.savez("p.npz", x=X, y=fields[:, 0] + 1j * fields[:, 1])
    assert holds(export("p.npz"), y=fields)


def test_labels_that_look_alike_are_one_group_and_none_may_be_blank():
    forms = ["well {}", "Well\u00a0{}", "well  {}\u200b", "WELL {}\u00a0"]
    who = [forms[n % 4].format(n // 4) for n in range(40)]
    np.savez("p.npz", x=np.arange(40) // 4, y=Y, who=who, gaps=[*who[:39], ""])
    pairs = export("p.npz", groups="who")
    assert sum(len(set(pairs[f"x_{s}"].flat)) for s in ("train", "validation", "test")) == 10
    with pytest.raises(InputError, match="case 40 has no group label"):
        export("p.npz", groups="gaps")


@pytest.mark.parametrize("bounds", ["[[0,1],[-5,null],[0,100]]", "[[0,-5,0],[1,null,100]]"])
def test_bounds_for_each_parameter(bounds):
    x = RNG.uniform([0, -5, 0], [1, 5, 100], (300, 3))
    np.savez("p.npz", x=x, y=RNG.normal(size=300))
    options = {"problem.path": "p.npz", "problem.bounds": bounds}
    assert cipbench.check(problem="pairs", settings=options).passed
    quick = options | {"method.examples": 256}
    assert smoke("pairs", "csgm", quick)["status"] == "ok"
    cipbench.fit("pairs", "csgm", "model", preset="smoke", settings=quick)
    [draws] = cipbench.sample(model="model", measurements=[0.0])
    assert draws.min(0).tolist() == [0, -5, 0] and draws.max(0)[::2].tolist() == [1, 100]
    with pytest.raises(InputError, match="value 3 of x runs from"):
        export("p.npz", bounds=bounds.replace("100", "50"))
    with pytest.raises(InputError, match="a list of 3 such"):
        export("p.npz", bounds="[[0,1],[0,1]]")
