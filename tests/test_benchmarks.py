import numpy as np
import pytest
import torch

from benchmarks import captures, gpu, speed
from lfsr_plugin.lightfield.layout import to_array, to_tensor
from lfsr_plugin.lightfield.resize import downsample
from tests.helpers.light_fields import make_planar_scene


def test_gpu_dry_run_continues_after_failed_job(monkeypatch, capsys):
    run_job = gpu.run_job

    def run_speed_jobs_in_process(name, argv, timeout):
        if "benchmarks.speed" not in argv:
            return run_job(name, ["-c", "raise SystemExit(3)"], timeout)
        speed.main(argv[2:])
        return True

    monkeypatch.setattr(gpu, "run_job", run_speed_jobs_in_process)
    with pytest.raises(SystemExit, match="1 of 5 jobs failed"):
        gpu.main(["--dry-run"])
    stdout = capsys.readouterr().out
    assert "FAILED: CUDA tests exited with status 3" in stdout
    for network in ("LF-InterNet", "SAMSSR-l"):
        assert f"| {network}, a scene, fp32" in stdout
        assert f"| {network}, a training step" in stdout


def test_timeouts_of_started_gpu_jobs_total_under_five_minutes(monkeypatch):
    timeouts = []

    def record_timeout(name, argv, timeout):
        timeouts.append(timeout)
        return True

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(gpu, "run_job", record_timeout)
    gpu.main([])
    assert 0 < sum(timeouts) < 300


def test_run_job_kills_job_at_timeout(capsys):
    assert not gpu.run_job("sleep", ["-c", "import time; time.sleep(60)"], timeout=0.1)
    assert "FAILED: sleep timed out after 0.1 s" in capsys.readouterr().out


@pytest.mark.parametrize("scale", [2, 4])
def test_opencv_bicubic_matches_package_downsample(scale):
    lf = make_planar_scene((1, 1))
    expected = 255 * to_array(downsample(to_tensor(lf), scale))[0, 0]
    np.testing.assert_allclose(captures.downsample_bicubic(lf[0, 0], scale), expected, atol=1e-3)
