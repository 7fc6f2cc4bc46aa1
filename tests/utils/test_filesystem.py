"""Staging directories, mount points and signals."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from lfsr_plugin.utils.filesystem import write_atomically

WRITER_SCRIPT = """
import select, sys
from pathlib import Path
from lfsr_plugin.errors import handle_cli_errors
from lfsr_plugin.utils.filesystem import write_atomically

with handle_cli_errors(), write_atomically(Path(sys.argv[1])) as path:
    path.write_text("child")
    print(flush=True)
    # A signal that arrives just before a blocking call is handled only after it returns.
    while not select.select([sys.stdin], [], [], 0.05)[0]:
        pass
"""


def start_writer(path, hangup_handler=signal.SIG_DFL):
    """Start a process that finishes writing `path` when its standard input is closed."""
    previous_handler = signal.signal(signal.SIGHUP, hangup_handler)
    try:
        command = [sys.executable, "-c", WRITER_SCRIPT, path]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    finally:
        signal.signal(signal.SIGHUP, previous_handler)
    assert process.stdout.readline()
    return process


def write_file(path):
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("parent")


def write_directory(path):
    with write_atomically(path) as temporary_path:
        temporary_path.mkdir()
        (temporary_path / "a").write_text("parent")


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


@pytest.mark.parametrize("signal_number", [signal.SIGHUP, signal.SIGTERM])
def test_signal_removes_staging_directory(tmp_path, signal_number):
    with start_writer(tmp_path / "a") as process:
        process.send_signal(signal_number)
        assert process.wait(60) == 128 + signal_number
    assert not list_names(tmp_path)


def test_sighup_stays_ignored_under_nohup(tmp_path):
    with start_writer(tmp_path / "a", signal.SIG_IGN) as process:
        process.send_signal(signal.SIGHUP)
    assert (tmp_path / "a").read_text() == "child"


def test_next_write_removes_only_abandoned_staging_directories(tmp_path):
    (tmp_path / ".partial-download").mkdir()
    (tmp_path / ".partial-download/data").write_text("user data")
    with start_writer(tmp_path / "running"), start_writer(tmp_path / "killed") as killed:
        killed.kill()
        killed.wait(60)
        assert len(list_names(tmp_path)) == 3
        write_file(tmp_path / "other")
    assert list_names(tmp_path) == [".partial-download", "other", "running"]


def test_output_directory_may_be_mount_point(tmp_path, monkeypatch):
    volume, replace = tmp_path / "volume", os.replace
    volume.mkdir()

    def replace_within_file_system(source, target):
        if (volume in Path(source).parents) != (volume in Path(target).parents):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        assert Path(target) != volume
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_within_file_system)
    write_directory(volume)
    assert list_names(volume) == ["a"]


def test_output_file_may_be_mount_point(tmp_path, monkeypatch):
    def reject_replace(source, target):
        raise OSError(errno.EBUSY, "Device or resource busy")

    (tmp_path / "a").touch()
    monkeypatch.setattr(os, "replace", reject_replace)
    write_file(tmp_path / "a")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["parent"]


def test_output_directory_may_be_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        write_directory(Path())
    assert list_names(Path()) == ["a"]
