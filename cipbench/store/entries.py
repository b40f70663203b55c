"""The output of each phase, as a folder that is made once and checked on every use."""

import json
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cipbench.errors import InputError
from cipbench.progress import say
from cipbench.store.files import UNFINISHED, checksum, digest, write_json

MANIFEST = "entry.json"
SCRATCH = "scratch"  # a subfolder that survives a kill, but is no part of the finished entry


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


class Entries:
    """One command's access to the entries under `root`. With `fresh`, it remakes each once.

    Processes that work for one command share it by passing the same `token`.
    """

    def __init__(self, root: Path, fresh: bool = False, token: str | None = None) -> None:
        if root.exists() and not root.is_dir():
            raise InputError(f"The store {root} is a file, not a folder.")
        self.root, self.token = root, token or (uuid.uuid4().hex if fresh else None)
        self._opened: dict[Path, Entry] = {}

    def obtain(self, kind: str, key: str, build: Callable[[Path], dict[str, Any]]) -> Entry:
        """The entry for `key`. If there is none, `build` fills a folder and returns its info.

        The folder may hold what an interrupted `build` left there.
        """
        folder = self.root / kind / key
        if folder not in self._opened:
            with self._lock(f"{kind}-{key}"):
                mark = self.root / "locks" / f"{kind}-{key}.fresh"
                if self.token and not (mark.exists() and mark.read_text() == self.token):
                    shutil.rmtree(folder.with_suffix(".partial"), ignore_errors=True)
                    self._opened[folder] = self._build(folder, build)
                    mark.write_text(self.token)
                    return self._opened[folder]
                stored = self._open(folder)
                self._opened[folder] = stored or self._build(folder, build)
        return self._opened[folder]

    def find(self, kind: str, prefix: str) -> Entry | None:
        """The newest sound entry whose key starts with `prefix`."""
        folders = [path for path in (self.root / kind).glob(f"{prefix}*") if not path.suffix]
        for folder in sorted(folders, key=lambda path: -path.stat().st_mtime):
            with self._lock(f"{kind}-{folder.name}"):
                if entry := self._open(folder):
                    return entry
        return None

    @contextmanager
    def _lock(self, name: str) -> Iterator[None]:
        (self.root / "locks").mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.root / "locks" / name)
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
            aside = self.root / "damaged" / f"{folder.parent.name}-{uuid.uuid4().hex[:8]}"
            aside.parent.mkdir(exist_ok=True)
            folder.rename(aside)
            say(
                f"The store entry {folder} is damaged: {damage}. Moved to {aside}; making it again."
            )
            return None

    def _build(self, folder: Path, build: Callable[[Path], dict[str, Any]]) -> Entry:
        partial, replaced = folder.with_suffix(".partial"), folder.with_suffix(".replaced")
        partial.mkdir(parents=True, exist_ok=True)
        for leftover in partial.rglob(f".*{UNFINISHED}"):
            leftover.unlink()
        manifest = write_manifest(partial, build(partial))
        shutil.rmtree(replaced, ignore_errors=True)
        if folder.exists():
            folder.rename(replaced)
        partial.rename(folder)
        for obsolete in (replaced, folder / SCRATCH):
            shutil.rmtree(obsolete, ignore_errors=True)
        return Entry(folder, manifest["info"], manifest["digest"], reused=False)


class Absent(Exception):
    """What a `Lookup` raises in place of making an entry."""


class Lookup(Entries):
    """Finds what is stored, and changes nothing."""

    def obtain(self, kind: str, key: str, build: Callable[[Path], dict[str, Any]]) -> Entry:
        folder = self.root / kind / key
        if folder not in self._opened:
            try:
                self._opened[folder] = read_entry(folder)
            except Damaged:
                raise Absent from None
        return self._opened[folder]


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
