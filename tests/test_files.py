"""Files and folders appear whole or not at all."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest

from mfarm_gate.gate.files import creating_folder, replacing, write_text


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def test_threads_that_write_one_file_do_not_mix_their_drafts():
    halfway = Barrier(2, timeout=60)

    def write(letter):
        with replacing(Path("file")) as draft, draft.open("a") as file:
            file.write(letter)
            file.flush()
            halfway.wait()
            file.write(letter)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(write, "ab"))
    assert Path("file").read_text() in ("aa", "bb") and list(Path().iterdir()) == [Path("file")]


def test_a_failure_leaves_what_was_there_and_no_draft():
    write_text(Path("file"), "old")
    with pytest.raises(KeyError), replacing(Path("file")) as draft:
        draft.write_text("new")
        raise KeyError
    with pytest.raises(KeyError), creating_folder(Path("folder")) as draft:
        (draft / "part").write_text("new")
        raise KeyError
    assert Path("file").read_text() == "old" and list(Path().iterdir()) == [Path("file")]


def test_permissions_follow_the_umask_unless_the_folder_is_private():
    before = os.umask(0o027)
    try:
        write_text(Path("file"), "")
        with creating_folder(Path("new/usual")), creating_folder(Path("private"), private=True):
            pass
    finally:
        os.umask(before)
    assert [mode("file"), mode("new/usual"), mode("private")] == [0o640, 0o750, 0o700]


def test_content_is_on_the_disk_before_it_has_its_name(monkeypatch):
    names, synced = [Path("file"), Path("folder/part")], {}

    def note(descriptor):
        synced[os.fstat(descriptor).st_ino] = [name for name in names if name.exists()]

    monkeypatch.setattr(os, "fsync", note)
    write_text(names[0], "text")
    with creating_folder(Path("folder")) as draft:
        (draft / "part").write_text("text")
    assert [synced[path.stat().st_ino] for path in (*names, Path())] == [[], names[:1], names]
