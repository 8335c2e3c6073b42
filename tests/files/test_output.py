"""Output appears whole or not at all, even if the run is interrupted or killed."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from skytally.errors import OutputError
from skytally.files.output import MANIFEST, check_free, staged_file, staged_folder

MOVES = 7
"""Out go a, b, pictures/1 and the manifest. In come a, b and the manifest."""
KILLED_RUN = """
import os, pathlib, sys
from skytally.files.output import staged_folder
rename, left = pathlib.Path.rename, iter(range(int(sys.argv[2]), -99, -1))
pathlib.Path.rename = lambda *paths: rename(*paths) if next(left) else os.kill(os.getpid(), 9)
with staged_folder(sys.argv[1], True, superseded=["pictures"]) as scratch:
    (scratch / "a").write_text("new")
    (scratch / "b").write_text("new")
    if sys.argv[2] == "-1":
        os.kill(os.getpid(), 9)
"""


def listing(folder):
    return {str(f.relative_to(folder)): f.is_dir() or f.read_text() for f in folder.rglob("*")}


@pytest.fixture
def earlier(tmp_path):
    with staged_folder(tmp_path) as scratch:
        (scratch / "pictures").mkdir()
        for name in ("a", "b", "pictures/1"):
            (scratch / name).write_text("old")
    for name in ("mine", "pictures/mine"):
        (tmp_path / name).write_text("mine")
    return tmp_path


def replace_both(folder, overwrite=True):
    with staged_folder(folder, overwrite, superseded=["pictures"]) as scratch:
        (scratch / "a").write_text("new")
        (scratch / "b").write_text("new")


def kill_run(folder, moves):
    run = subprocess.run([sys.executable, "-c", KILLED_RUN, folder, str(moves)])
    assert run.returncode == -signal.SIGKILL and list(folder.glob(".skytally-*"))


def test_output_replaces_only_its_own_and_only_when_asked(earlier):
    with pytest.raises(OutputError, match="pass --overwrite"):
        replace_both(earlier, overwrite=False)
    replace_both(earlier)
    after = listing(earlier)
    assert after.pop(MANIFEST)
    assert after == {"a": "new", "b": "new", "pictures": True} | dict.fromkeys(
        ["mine", "pictures/mine"], "mine"
    )


@pytest.mark.parametrize("moves", range(MOVES))
def test_an_interrupt_between_any_two_moves_changes_nothing(earlier, monkeypatch, moves):
    before, rename, left = listing(earlier), Path.rename, iter(range(moves, -99, -1))

    def interrupted(source, destination):
        if next(left) == 0:
            raise KeyboardInterrupt
        return rename(source, destination)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        replace_both(earlier)
    assert listing(earlier) == before


@pytest.mark.parametrize("moves", range(-1, MOVES))
def test_the_next_run_undoes_a_killed_one(earlier, moves):
    before = listing(earlier)
    kill_run(earlier, moves)
    with pytest.raises(OutputError, match="pass --overwrite"):
        check_free([earlier / "a"], overwrite=False)
    assert listing(earlier) == before


def test_what_the_user_wrote_after_a_kill_stays(earlier):
    kill_run(earlier, MOVES - 1)
    (earlier / "a").write_text("mine")
    os.utime(earlier / "a", (0, 0))
    check_free([earlier / "b"], overwrite=True)
    assert [(earlier / name).read_text() for name in "ab"] == ["mine", "old"]


def test_the_scratch_of_a_live_run_stays(tmp_path):
    (tmp_path / ".skytally-work/new").mkdir(parents=True)  # an outside trainer's progress
    other_run = f"from skytally.files.output import *; check_free([{str(tmp_path / 'c')!r}], False)"
    with staged_file(tmp_path / "a") as first:
        first.write_text("first")
        with staged_file(tmp_path / "b") as second:
            second.write_text("second")
        subprocess.run([sys.executable, "-c", other_run], check=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == [".skytally-work", "a", "b"]


def test_a_read_only_folder_is_refused_before_any_work(cli, tmp_path):
    command = "count", tmp_path / "absent.tif", "-o"
    assert "absent.tif" in cli(*command, tmp_path / "out").err
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o555)
        user = os.geteuid()
        os.seteuid(user or 65534)  # root may write anywhere
        try:
            errors = [cli(*command, output).err for output in (folder, f"{folder}/new/out")]
        finally:
            os.seteuid(user)
    assert all("Cannot write to" in error and "Permission denied" in error for error in errors)


@pytest.mark.parametrize("folder", ["file/out", "dangling", "x" * 300])
def test_a_folder_that_cannot_be_made_is_refused_before_any_work(cli, tmp_path, folder):
    (tmp_path / "file").write_text("mine")
    (tmp_path / "dangling").symlink_to(tmp_path / "unmounted")
    assert "Cannot write to" in cli("count", "absent.tif", "-o", tmp_path / folder).err


def test_a_manifest_from_a_later_release_is_not_guessed_at(earlier):
    (earlier / MANIFEST).write_text('{"format_version": 99}')
    with pytest.raises(OutputError, match="later skytally"):
        replace_both(earlier)
