"""What a disk and a read-only install must not break."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rayrec
from rayrec.cluster.session import JOB_FOLDERS, require_shared
from rayrec.storage import Location
from rayrec.testing.logs import fold_of, sessions_of, walks
from rayrec.training.checkpoints import Checkpoint
from tests.logs import small_recipe, trainer_of
from tests.processes import environment
from tests.processes import rayrec as rayrec_command


def test_a_full_disk_is_bad_input_and_leaves_the_old_file_alone(tmp_path, monkeypatch):
    def open_on_a_full_disk(self):
        Path(self.path).touch()
        return self.filesystem.open_output_stream("/dev/full")

    (file := Location.of(tmp_path / "file")).write(b"old")
    checkpoint, trainer = (
        Checkpoint(file.parent, "work"),
        trainer_of(small_recipe("fpmc"), fold_of(sessions_of(walks()), 40)),
    )
    monkeypatch.setattr(Location, "_open", open_on_a_full_disk)
    for write in (lambda: file.write(b"new"), lambda: checkpoint.save(trainer)):
        with pytest.raises(rayrec.InputError, match="The disk is full"):
            write()
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": b"old"}


def test_what_a_killed_process_was_writing_is_removed(tmp_path):
    abandoned, recent, other = (tmp_path / f".{name}" for name in ("a" * 32, "b" * 32, "lock"))
    for file in (abandoned, recent, other):
        file.touch()
    for file in (abandoned, other):
        os.utime(file, (0, 0))
    Location.of(tmp_path).remove_unfinished_writes()
    assert set(tmp_path.iterdir()) == {recent, other}


def test_a_folder_in_a_jobs_working_directory_is_refused():
    with pytest.raises(rayrec.InputError, match="--working-dir, which Ray deletes"):
        require_shared(Location.of(f"/tmp/ray/session{JOB_FOLDERS}_ray_pkg_1/runs"))


def test_a_dashboards_address_is_explained(tmp_path):
    done = rayrec_command("prepare", f"storage={tmp_path}", status=2, RAY_ADDRESS="http://127.0.0.1:8265")
    assert "ray job submit" in done.stderr


def test_an_install_where_nothing_can_be_written_imports(tmp_path):
    shutil.copytree(Path(rayrec.__file__).parent, tmp_path / "rayrec", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "rayrec" / "models" / "__pycache__").touch()  # a file in a folder's place stops root too
    nowhere = environment(HOME="/dev/null", XDG_CACHE_HOME=None, NUMBA_CACHE_DIR=None)
    subprocess.run([sys.executable, "-c", "import rayrec.models.counts"], cwd=tmp_path, env=nowhere, check=True)
