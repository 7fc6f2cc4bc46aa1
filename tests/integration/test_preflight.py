"""Start-up checks: an invalid run fails before it writes a file, and a valid one is unaffected."""

import sys

import pytest
import torch

from lfsr_plugin import LFError, write
from lfsr_plugin.archs import build_network
from lfsr_plugin.data.store import open_store
from lfsr_plugin.training import network_builder, trainer
from tests.helpers.networks import SAMSSR_OPTIONS
from tests.helpers.pipelines import (
    load_saved_checkpoint,
    run_pipeline,
    write_test_options,
    write_train_options,
)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train:total_itr=5", "unknown option train:total_itr; did you mean 'total_iter'"),
        ("datasets:train:gt_sise=16", "datasets:train:gt_sise; did you mean 'gt_size'"),
        ("train:optim_g:momentun=0.9", "did you mean 'momentum'"),
        ("train:pixel_opt:type=L1loss", "did you mean 'L1Loss'"),
        ("network_g:type=SAMSR", "did you mean 'SAMSSR'"),
        ("val:metrics={a: {type: calculate_lf_ssim, benchmrk: true}}", "did you mean 'benchmark'"),
        ("val:metrics={niqe: {type: calculate_niqe}}", "niqe fails on rendered/test_.* 48x48"),
        ("scal=2", "did you mean 'scale'"),
        ("model_type=SRModel", "LFSRModel"),
        ("scale=4", "scale is 4, but the network has upscale=2"),
        ("datasets:train:gt_size=64", "gt_size is 64, but rendered/train_0000 has only 48x48"),
        ("datasets:train:gt_size=15", "must be a multiple"),
        ("datasets:val:ang_res=7", "7x7 views, but rendered/test_0000 has 5x5"),
        ("network_g={type: LFInterNet, upscale: 2}", "requires 5x5 views"),
        (
            "train:scheduler={type: CosineAnnealingRestartLR, periods: [10]}",
            "covers 10 steps, but total_iter is 12",
        ),
        ("train:total_iter=many", "train:total_iter cannot be 'many'"),
        ("train:optim_g={type: Adam, lr: fast}", "train:optim_g"),
        ("path:pretrain_network_g=absent.pth", "checkpoint not found: absent.pth"),
        (
            "network_g={type: ShearAttention, backbone: {type: SAMSSR, upscale: 2}}",
            "must name the backbone",
        ),
        ("logger:wandb={project: a}", "logger:wandb requires `use_tb_logger: true`"),
        ("logger:wandb={projekt: a}", "did you mean 'project'"),
        ("datasets:val=5", "option datasets:val cannot be 5"),
        ("datasets:train=~", "needs `train:` and `datasets: train:`"),
        ("val:metrics={a: 3}", "option val:metrics:a cannot be 3"),
        ("val:metrics={a: {type: calculate_psnr, crop_border: 24}}", "0002.*: the result is NaN"),
        ("network_d={type: VGGStyleDiscriminator}", "unknown option network_d"),
        ("datasets:train:type=PairedImageDataset", "single images; use LFPairedImageDataset"),
        ("datasets:train:degradation=camra", "did you mean 'camera'"),
        ("datasets:train:input_ang_res=2", "requires a network for angular SR"),
        ("datasets:train:input_ang_res=3", "must be smaller than ang_res"),
        ("val:metrics={a: {type: calculate_psnr, crop_border: 0, input_order: X}}", "metrics:a"),
        ("train:losses={a: {type: FourierLos}}", "train:losses:a:type .* 'FourierLoss'"),
        ("train:losses={a: {type: FourierLoss, loss_weight: x}}", "a:loss_weight cannot be 'x'"),
        ("train:losses={pix: {type: FourierLoss}}", "needs another name"),
        ("train:pixel_opt:reduction=none", "train:pixel_opt"),
        ("train:pixel_opt={type: L1Loss, reduction: 'none'}", "must return a scalar"),
        ("train:pixel_opt=~", "train:pixel_opt is missing"),
        ("train:scheduler={type: StepLR}", "train:scheduler: .*step_size"),
        ("train:scheduler={type: StepLR, step_size: 0}", "train:scheduler: .*(zero|positive)"),
        (
            "train:scheduler={type: StepLR, step_size: 9, gamma: half}",
            "gamma must be numeric, got 'half'",
        ),
        ("train:scheduler={type: OneCycleLR, max_lr: 1}", "Muon has"),
        ("network_g={type: LFBicubic, upscale: 2}", "no trainable parameters"),
        ("name=..", "valid directory name"),
        ("train:total_iter", "key=value"),
        ("name=!!python/object/apply:os.getcwd []", "constructor for the tag"),
    ],
)
def test_invalid_option_raises_one_line_before_any_write(tmp_path, stores, override, message):
    option_file = write_train_options(tmp_path, stores)
    (tmp_path / "experiments/run").mkdir(parents=True)
    paths_before = sorted(tmp_path.rglob("*"))
    with pytest.raises(LFError, match=message) as excinfo:
        run_pipeline("train", option_file, override)
    assert "\n" not in str(excinfo.value)
    assert sorted(tmp_path.rglob("*")) == paths_before


@pytest.mark.parametrize("is_store", [True, False])
def test_training_scene_in_validation_set_raises(tmp_path, stores, is_store):
    scene = open_store(stores[0])[3].read()
    write(tmp_path / "val/renamed.npy", scene[1:4, 1:4])
    write(tmp_path / "train/first", scene)
    overrides = [f"datasets:val:dataroot_gt={tmp_path / 'val'}"]
    overrides += [] if is_store else [f"datasets:train:dataroot_gt={tmp_path / 'train'}"]
    with pytest.raises(LFError, match="renamed of datasets:val is the training scene"):
        run_pipeline("train", write_train_options(tmp_path, stores), *overrides)


def test_testing_without_weights_raises(tmp_path, stores):
    network = {"type": "SAMSSR", "upscale": 2}
    with pytest.raises(LFError, match="the weights to test"):
        run_pipeline("test", write_test_options(tmp_path, stores[1], None, network_g=network))


def test_pipeline_without_patched_function_raises(tmp_path, stores, monkeypatch):
    monkeypatch.delattr(sys.modules["basicsr.train"], "load_resume_state")
    with pytest.raises(LFError, match="has no load_resume_state"):
        run_pipeline("train", write_train_options(tmp_path, stores))
    assert not (tmp_path / "experiments").exists()


def test_network_is_built_once_and_checks_preserve_rng_state(tmp_path, stores, monkeypatch):
    torch.manual_seed(7)
    expected_params = build_network(SAMSSR_OPTIONS).state_dict()
    expected_rng_state = torch.get_rng_state()
    build_calls, rng_states, objective_class = [], [], trainer.Objective

    def record_build(options):
        build_calls.append(options)
        return build_network(options)

    def record_rng_state(options):  # A loss with parameters would be initialized from this state.
        rng_states.append(torch.get_rng_state())
        return objective_class(options)

    monkeypatch.setattr(network_builder, "build_network", record_build)
    monkeypatch.setattr(trainer, "Objective", record_rng_state)
    overrides = ["manual_seed=7", "train:total_iter=1", "train:optim_g={type: SGD, lr: 0}"]
    directory = run_pipeline("train", write_train_options(tmp_path, stores), *overrides)
    assert len(build_calls) == 1
    assert torch.equal(rng_states[-1], expected_rng_state)
    actual_params = load_saved_checkpoint(directory)["params"]
    torch.testing.assert_close(actual_params, expected_params, atol=0, rtol=0)
