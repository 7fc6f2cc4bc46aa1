"""Locking and archiving, so that no run overwrites another run's outputs."""

import shutil

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lfsr_plugin import LFError
from lfsr_plugin.training.trainer import Trainer
from tests.helpers.networks import EPI_RESNET_OPTIONS
from tests.helpers.pipelines import (
    load_saved_checkpoint,
    run_pipeline,
    write_test_options,
    write_train_options,
)

THREE_STEPS = ["train:total_iter=3", "logger:save_checkpoint_freq=1", "val:val_freq=2"]
ONE_STEP = ["train:total_iter=1", "datasets:val=~"]


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def read_recipe(directory, label="latest"):
    return load_saved_checkpoint(directory, label)["lfsr"]["recipe"]


@pytest.fixture
def option_file(tmp_path, stores):
    return write_train_options(tmp_path, stores, network_g=EPI_RESNET_OPTIONS)


@pytest.fixture
def run_directory(option_file):
    """The directory of a finished three-step run."""
    return run_pipeline("train", option_file, *THREE_STEPS)


@pytest.mark.parametrize("flags", [[], ["--auto_resume"]])
def test_concurrent_run_with_same_name_raises(option_file, monkeypatch, flags):
    errors = []

    def start_second_run(*args):
        with pytest.raises(LFError, match="another run is writing") as excinfo:
            run_pipeline("train", option_file, *THREE_STEPS, flags=flags)
        errors.append(excinfo.value)

    monkeypatch.setattr(Trainer, "step", start_second_run)
    directory = run_pipeline("train", option_file, *ONE_STEP)
    assert errors
    assert list(directory.parent.glob("run*")) == [directory]


def test_resuming_another_runs_state_archives_directory(option_file, run_directory):
    run_pipeline("train", option_file, *THREE_STEPS, "name=other", "manual_seed=5")
    files_before = read_files(run_directory)
    state_path = run_directory.parent / "other/training_states/2.state"
    run_pipeline("train", option_file, *THREE_STEPS, f"path:resume_state={state_path}")
    (archive,) = run_directory.parent.glob("run_archived_*")
    assert read_files(archive) == files_before
    assert [path.name for path in (run_directory / "training_states").iterdir()] == ["3.state"]


def test_archives_with_same_timestamp_get_distinct_names(option_file, monkeypatch):
    monkeypatch.setattr("time.strftime", lambda *args: "now")
    for seed in range(3):
        directory = run_pipeline("train", option_file, *ONE_STEP, f"manual_seed={seed}")
    directories = sorted(directory.parent.glob("run*"))
    assert [read_recipe(path)["manual_seed"] for path in directories] == [2, 0, 1]


def test_rollback_archives_later_iterations(option_file, tmp_path):
    overrides = [*THREE_STEPS, "logger:use_tb_logger=true", "logger:print_freq=1"]
    directory = run_pipeline("train", option_file, *overrides, "train:total_iter=4")
    files_before = read_files(directory)
    state_path = shutil.copy(directory / "training_states/1.state", tmp_path / "copy.state")
    overrides.append("train:optim_g:lr=0.5")
    rollback = [f"path:resume_state={state_path}", "train:total_iter=2"]
    run_pipeline("train", option_file, *overrides, *rollback)
    run_pipeline("train", option_file, *overrides, flags=["--auto_resume"])

    (archive,) = directory.parent.glob("run_archived_*")
    files_after = read_files(directory) | read_files(archive)
    for name, content in files_before.items():
        assert name.endswith(".log") or files_after[name] == content, name
    assert sorted(path.stem for path in directory.glob("training_states/*")) == ["1", "2", "3"]
    for label in (2, 3, "best", "latest"):
        assert read_recipe(directory, label)["train"]["optim_g"]["lr"] == 0.5
    events = EventAccumulator(str(tmp_path / "tb_logger/run")).Reload()
    assert [event.step for event in events.Scalars("losses/l_pix")] == [1, 2, 3]


def test_deleting_last_state_causes_rollback(option_file, run_directory):
    expected = (run_directory / "models/net_g_latest.pth").read_bytes()
    (run_directory / "training_states/3.state").unlink()
    overrides = [*THREE_STEPS, "train:optim_g:lr=0.5"]
    run_pipeline("train", option_file, *overrides, flags=["--auto_resume"])
    (archived_path,) = run_directory.parent.glob("run_archived_*/models/net_g_latest.pth")
    assert archived_path.read_bytes() == expected


def test_only_run_of_same_phase_is_archived(tmp_path, stores, option_file, run_directory):
    (tmp_path / "experiments/pretrained").mkdir()
    (tmp_path / "experiments/pretrained/third_party.pth").touch()
    with pytest.raises(LFError, match="not an earlier training run"):
        run_pipeline("train", option_file, "name=pretrained")
    test_file = write_test_options(tmp_path, stores[1], "light_x2", name="run")
    with pytest.raises(LFError, match="not an earlier test run"):
        run_pipeline("test", test_file, f"path:results_root={run_directory.parent}")


def test_input_inside_run_directory_raises(tmp_path, stores, option_file, run_directory):
    (tmp_path / "link.pth").symlink_to(run_directory / "models/net_g_1.pth")
    (run_directory / "data.lmdb").symlink_to(stores[0])
    for override in (
        f"path:pretrain_network_g={tmp_path / 'link.pth'}",
        f"datasets:train:dataroot_gt={run_directory / 'data.lmdb'}",
    ):
        with pytest.raises(LFError, match="is inside this run's directory"):
            run_pipeline("train", option_file, override)


def test_run_restarts_from_its_saved_options(run_directory):
    saved_options = run_directory / "options_as_run.yml"
    expected = saved_options.read_text()
    run_pipeline("train", saved_options)
    assert saved_options.read_text() == expected
    assert len(list(run_directory.parent.glob("run*"))) == 2


def test_every_version_of_model_files_is_saved(tmp_path, option_file):
    flags = ["--auto_resume"]
    for name in ("a/net.py", "b/net.py", "loss.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"# {name}")
        flags += ["--model_file", str(tmp_path / name)]
    run_pipeline("train", option_file, *ONE_STEP, flags=flags)
    (tmp_path / "loss.py").write_text("# edited")
    directory = run_pipeline("train", option_file, *ONE_STEP, "train:total_iter=2", flags=flags)
    expected = {"1/net.py": b"# a/net.py", "2/net.py": b"# b/net.py", "loss.py": b"# edited"}
    assert read_files(directory / "model_files") == expected
    assert read_files(directory / "until_1/model_files") == {"loss.py": b"# loss.py"}
