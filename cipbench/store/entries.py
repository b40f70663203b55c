"""The output of each phase, as a folder that is made once and checked on every use."""

import fcntl
import gc
import json
import os
import shutil
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cipbench.store.inputs import Files, reading, unchanged
from cipbench.support.errors import InputError
from cipbench.support.files import UNFINISHED, checksum, digest, replace_folder, sweep, write_json
from cipbench.support.progress import say

MANIFEST = "entry.json"
SCRATCH = "scratch"  # a subfolder that survives a kill, but is no part of the finished entry
Build = Callable[[Path], dict[str, Any]]


class Damaged(Exception):
    """An entry is not what was written."""


@dataclass(frozen=True)
class Entry:
    folder: Path
    info: dict[str, Any]
    digest: str
    """Covers the files and `info`: what depends on this entry puts it in its key."""
    reused: bool
    files: tuple[str, ...] = ()
    base: "Entry | None" = None
    """For a fit, the one that it builds on."""

    @property
    def reads(self) -> dict[str, str]:
        """The checksums of the files that it was made from, besides those that its key covers."""
        return self.info.get("reads", {})

    @property
    def name(self) -> str:
        """The same for every entry that was made from the same things."""
        return digest(self.folder.name, sorted(self.reads.values()))


class Entries:
    """One command's access to the entries under `root`. With `fresh`, it remakes each once.

    Processes that work for one command share it by passing the same `token`.
    """

    def __init__(self, root: Path, fresh: bool = False, token: str | None = None) -> None:
        if root.exists() and not root.is_dir():
            raise InputError(f"The store {root} is a file, not a folder.")
        self.root, self.token = root, token or (uuid.uuid4().hex if fresh else None)
        self._absolute = root.absolute()  # a plugin may change the working folder
        self._opened: dict[Path, Entry] = {}
        self._held = False

    def obtain(
        self,
        kind: str,
        key: str,
        build: Build,
        known: Files | None = None,
        holds: Callable[[Entry], bool] = lambda _: True,
    ) -> Entry:
        """The entry for `key`. If there is none, `build` fills a folder and returns its info.

        The folder may hold what an interrupted `build` left there. `known` are the files that the
        key covers. An entry is made again when another file that `build` read has changed, or when
        it no longer `holds`.
        """
        folder = self._absolute / kind / key
        if folder in self._opened:
            return self._opened[folder]
        self._hold()
        # An entry appears whole, so reading it needs no lock, and the store may be read-only.
        stored = None if self.token else _if_sound(folder)
        if not (stored and holds(stored)):
            stored = self._make(folder, build, known or {}, stored)
        self._opened[folder] = replace(stored, reused=True)
        return stored

    def is_being_made(self, kind: str, key: str) -> bool:
        if not (path := self._absolute / "locks" / f"{kind}-{key}").exists():
            return False
        with suppress(Timeout), FileLock(path, timeout=0):
            return False
        return True

    def find(self, kind: str, prefix: str) -> Iterator[Entry]:
        """The sound entries whose keys start with `prefix`, the newest first."""
        folders = [path for path in (self._absolute / kind).glob(f"{prefix}*") if not path.suffix]
        folders.sort(key=lambda path: -path.stat().st_mtime)
        return filter(None, map(_if_sound, folders))

    def reads(self) -> dict[str, str]:
        """The files that the entries so far were made from, besides those that their keys cover."""
        return {name: held for entry in self._opened.values() for name, held in entry.reads.items()}

    def _hold(self) -> None:
        """For as long as this object lives, since no record names its entries yet."""
        if not self._held:
            self._absolute.mkdir(parents=True, exist_ok=True)
            (held := ExitStack()).enter_context(in_use(self._absolute))
            self._held = weakref.finalize(self, held.close).alive

    def _make(self, folder: Path, build: Build, known: Files, outdated: Entry | None) -> Entry:
        name = f"{folder.parent.name}-{folder.name}"
        with self._lock(name):
            mark = self._absolute / "locks" / f"{name}.fresh"
            if self.token and not (mark.exists() and mark.read_text() == self.token):
                shutil.rmtree(folder.with_suffix(".partial"), ignore_errors=True)
                entry = self._build(folder, build, known)
                mark.write_text(self.token)
                return entry
            stored = self._open(folder)  # another run may have made it meanwhile
            if stored and unchanged(stored.reads) and stored != outdated:
                return stored
            return self._build(folder, build, known)

    @contextmanager
    def _lock(self, name: str) -> Iterator[None]:
        (self._absolute / "locks").mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._absolute / "locks" / name)
        try:
            lock.acquire(timeout=2)
        except Timeout:
            say(f"Waiting for another run that is making {name}")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def _open(self, folder: Path) -> Entry | None:
        if not folder.exists():
            return None
        try:
            return read_entry(folder)
        except Damaged as damage:
            aside = self._absolute / "damaged" / f"{folder.parent.name}-{uuid.uuid4().hex[:8]}"
            aside.parent.mkdir(exist_ok=True)
            folder.rename(aside)
            say(
                f"The store entry {folder} is damaged: {damage}. Moved to {aside}; making it again."
            )
            return None

    def _build(self, folder: Path, build: Build, known: Files) -> Entry:
        partial = folder.with_suffix(".partial")
        journal = partial / SCRATCH / "reads.json"
        if journal.exists() and not unchanged(json.loads(journal.read_bytes())):
            shutil.rmtree(partial)
        partial.mkdir(parents=True, exist_ok=True)
        for leftover in list(partial.rglob(UNFINISHED.format("*"))):
            shutil.rmtree(leftover)
        with reading(known, self._absolute, journal) as reads:
            info = build(partial)
        reads |= info.pop("reads", {})
        manifest = write_manifest(partial, info | ({"reads": reads} if reads else {}))
        sweep(folder.parent)
        replace_folder(partial, folder)
        shutil.rmtree(folder / SCRATCH, ignore_errors=True)
        return Entry(folder, manifest["info"], manifest["digest"], reused=False)


class Absent(Exception):
    """What a `Lookup` raises in place of making an entry."""


class Lookup(Entries):
    """Finds what is stored, and changes nothing."""

    def _make(self, folder: Path, build: Build, known: Files, outdated: Entry | None) -> Entry:
        raise Absent

    def _hold(self) -> None:
        pass

    def size(self, folder: Path) -> int:
        return sum(file.stat().st_size for file in folder.glob("*.npz"))

    def unfinished(self) -> int:
        """The bytes of draws from which killed runs would go on."""
        return sum(map(self.size, self.root.glob("draws/*.partial")))


@contextmanager
def in_use(root: Path, how: int = fcntl.LOCK_SH) -> Iterator[None]:
    """Keeps `clean` out. The lock is on the folder itself, and ends with the process."""
    with ExitStack() as held:
        try:
            held.callback(os.close, folder := os.open(root, os.O_RDONLY))
            fcntl.flock(folder, how)
        except BlockingIOError:
            raise InputError(f"Another command is using {root}. Clean it when that ends.") from None
        except OSError:  # there is no such store, or its file system has no such locks
            pass
        yield


def exclusively(root: Path) -> AbstractContextManager[None]:
    gc.collect()  # a finished command of this process may still be holding it
    return in_use(root, fcntl.LOCK_EX | fcntl.LOCK_NB)


def last_progress(root: Path) -> int:
    """When an entry, a checkpoint or a case's draws were last stored, by the store's own clock."""
    times = [0]
    for pattern in (f"*/*/{MANIFEST}", "*/*.partial/*.npz", f"*/*.partial/{SCRATCH}/*.npz"):
        for file in root.glob(pattern):
            with suppress(OSError):  # its entry has just been finished
                times.append(file.stat().st_mtime_ns)
    return max(times)


def _if_sound(folder: Path) -> Entry | None:
    try:
        entry = read_entry(folder)
    except Damaged:
        return None
    return entry if unchanged(entry.reads) else None


def write_manifest(folder: Path, info: dict[str, Any]) -> dict[str, Any]:
    names = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    files = {
        name.as_posix(): checksum(folder / name)
        for name in sorted(names)
        if name.parts[0] not in (SCRATCH, MANIFEST)
    }
    manifest = {"format": 1, "info": info, "files": files, "digest": digest(info, files)}
    write_json(folder / MANIFEST, manifest)
    return manifest


def read_entry(folder: Path) -> Entry:
    """Open a finished entry, checking every file."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["digest"] != digest(manifest["info"], manifest["files"]):
            raise Damaged(f"{MANIFEST} fails its checksum")
        for name, expected in manifest["files"].items():
            if checksum(folder / name) != expected:
                raise Damaged(f"{name} fails its checksum")
    except FileNotFoundError as error:
        raise Damaged(f"{Path(error.filename).name} is missing") from error
    except (ValueError, KeyError, TypeError) as error:
        raise Damaged(f"{MANIFEST} cannot be read") from error
    return Entry(folder, manifest["info"], manifest["digest"], True, tuple(manifest["files"]))
