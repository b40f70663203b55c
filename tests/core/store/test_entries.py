import errno
import os
import pickle
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from cipbench.interfaces.checkpoint import read_piece, write_piece
from cipbench.store.entries import Entries
from cipbench.support.files import read_arrays, write_json

ROOT = Path("store")


def writes(text):
    def build(folder):
        (folder / "data").write_text(text)
        return {"text": text}

    return build


def obtain(text, fresh=False):
    return Entries(ROOT, fresh).obtain("kind", "key", writes(text))


def test_an_entry_is_made_once_unless_fresh():
    assert not obtain("first").reused
    again = obtain("second")
    assert (again.reused, again.info) == (True, {"text": "first"})
    assert obtain("third", fresh=True).digest != again.digest
    assert (obtain("fourth").folder / "data").read_text() == "third"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda f: (f / "data").write_text("firsT"), "data fails its checksum"),
        (lambda f: (f / "data").unlink(), "data is missing"),
        (lambda f: (f / "entry.json").write_text("{"), "entry.json cannot be read"),
        (lambda f: (f / "entry.json").write_text("[]"), "entry.json cannot be read"),
        (
            lambda f: (p := f / "entry.json").write_text(p.read_text().replace("first", "f")),
            "checksum",
        ),
    ],
)
def test_a_damaged_entry_is_named_kept_and_remade(damage, cause, capsys):
    damage(obtain("first").folder)
    assert obtain("second").info == {"text": "second"}
    assert cause in capsys.readouterr().err
    assert list(ROOT.glob("damaged/*/entry.json"))


def test_a_full_disk_loses_nothing(monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    obtain("first")
    write_json(ROOT / "file", 1)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match=r"No space.*entry\.json"):
            obtain("second", fresh=True)
        with pytest.raises(OSError, match="No space"):
            write_json(ROOT / "file", 2)
    assert obtain("third").info == {"text": "first"}
    assert (ROOT / "file").read_text() == "1\n"
    assert not list(ROOT.rglob("*.tmp"))


def test_rivals_build_once():
    built = []

    def slow(folder):
        built.append(folder)
        time.sleep(0.1)
        return {}

    rivals = [
        threading.Thread(target=Entries(ROOT).obtain, args=("k", "k", slow)) for _ in range(4)
    ]
    for action in ("start", "join"):
        for rival in rivals:
            getattr(rival, action)()
    assert len(built) == 1


def test_a_piece_with_one_flipped_bit_is_not_resumed_from(capsys):
    path = Path("piece.npz")
    write_piece(path, {"a": np.zeros(1000)}, {"seconds": 2})
    assert read_piece(path)[1] == {"seconds": 2}
    content = bytearray(path.read_bytes())
    content[4000] ^= 1
    path.write_bytes(content)
    assert read_piece(path) is None
    assert "piece.npz is damaged" in capsys.readouterr().err


def test_nothing_is_unpickled():
    Path("a.npz").write_bytes(pickle.dumps({"a": 1}))
    with pytest.raises(ValueError, match="pickle"):
        read_arrays(Path("a.npz"))
