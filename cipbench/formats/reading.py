"""Opens a user's file of arrays, whichever command it is given to."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path

from cipbench.formats.archive import Archive
from cipbench.formats.numpy_files import open_npy, open_npz
from cipbench.formats.table import Table
from cipbench.support.errors import InputError, describe

TEXT = {".csv": ",", ".tsv": "\t", ".txt": " ", ".dat": " "}  # with the separator that is written
HDF5, NETCDF = (".h5", ".hdf5", ".hdf"), (".nc", ".nc4", ".cdf")
EXTENSIONS = (".npy", ".npz", ".mat", *HDF5, *NETCDF, *TEXT)


@contextmanager
def open_arrays(
    path: Path, wanted: Sequence[str], decimal: str = "auto"
) -> Iterator[Archive | Table]:
    """`wanted` are the names that will be asked for, by which a table's header is found."""
    with ExitStack() as stack:
        with decoding(path):
            path.open("rb").close()
            file = stack.enter_context(_opened(path, wanted, decimal))
        yield file


@contextmanager
def decoding(path: Path | str) -> Iterator[None]:
    """Around the use of a file's arrays. A damaged one can fail anywhere in five libraries."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:
        kind = Path(path).suffix
        raise InputError(f"{path} is not a whole {kind} file: {describe(error):.300}") from error


def file_and_name(source: str | Path) -> tuple[Path, str | None]:
    """`runs.h5:probe/y` means that array of the file, and `runs.csv:a,b` those columns."""
    path, text = Path(source).expanduser(), str(source)
    for cut in (index for index, letter in enumerate(text) if letter == ":"):
        if not path.exists() and (file := Path(text[:cut]).expanduser()).is_file():
            return file, text[cut + 1 :]
    return path, None


def _opened(
    path: Path, wanted: Sequence[str], decimal: str
) -> AbstractContextManager[Archive | Table]:
    kind = path.suffix.lower()
    if kind in TEXT:
        return nullcontext(Table(path, wanted, decimal))
    if kind == ".mat":
        from cipbench.formats.matlab import open_matlab

        return open_matlab(path)
    if kind in HDF5 + NETCDF:
        from cipbench.formats.hdf5 import open_hdf5, open_netcdf

        return open_hdf5(path) if kind in HDF5 else open_netcdf(path)
    if kind not in (".npy", ".npz", ""):
        raise InputError(f"{path}: expected one of {', '.join(EXTENSIONS)}.")
    return open_npz(path) if kind == ".npz" else open_npy(path)
