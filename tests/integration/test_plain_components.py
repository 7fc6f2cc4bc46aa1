"""Networks, datasets and degradations that users register as they do in BasicSR."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from basicsr.utils.registry import ARCH_REGISTRY, DATASET_REGISTRY

from lfsr_plugin import LFError, degradations, upscale
from lfsr_plugin.archs import LFNetwork, import_model_file
from lfsr_plugin.data.base import SampleKey
from lfsr_plugin.data.plain_dataset import PlainDataset
from tests.helpers.datasets import make_paired_dataset
from tests.helpers.documentation import write_example_file
from tests.helpers.pipelines import (
    assert_same_weights,
    load_saved_checkpoint,
    read_scores,
    run_pipeline,
    write_test_options,
    write_train_options,
)
from tests.helpers.trainers import make_batch, make_trainer

pytestmark = pytest.mark.usefixtures("restore_registries")

SHORT_RUN = ["train:total_iter=6", "train:optim_g={type: Adam, lr: 1e-2}"]


class NoiseDataset(torch.utils.data.Dataset):
    def __init__(self, opt):
        self.opt = opt

    def __len__(self):
        return 3

    def __getitem__(self, index):
        gt = torch.rand(3, 2, 3, 12, 16) * random.random() * np.random.random() * self.opt["noise"]
        return {"lq": gt[..., ::2, ::2].numpy(), "gt": gt, "lq_path": f"scene{index}/lq.npy"}


class TwoStageNetwork(LFNetwork):
    """Returns two copies of the upsampled input, each with its own offset."""

    def __init__(self, aux_scale: int = 2, view_count: int | None = None):
        super().__init__(2)
        self.offsets = torch.nn.Parameter(torch.tensor([0.5, 0.0]))
        self.scales, self.view_count = (aux_scale, 2), view_count

    def forward(self, lf):
        lf = lf[:, :, : self.view_count]
        return [
            lf.repeat_interleave(scale, -1).repeat_interleave(scale, -2) + offset
            for scale, offset in zip(self.scales, self.offsets, strict=True)
        ]


def test_plain_network_and_dataset_train_resume_and_test(tmp_path, stores):
    import_model_file(write_example_file(tmp_path, "my_net.py"))
    DATASET_REGISTRY.register(NoiseDataset)
    entry = {"type": "NoiseDataset", "noise": 0.9, "custom_key": 1, "batch_size_per_gpu": 2}
    network = {"type": "MyNet", "upscale": 2}
    options = {"datasets": {"train": entry, "val": dict(entry)}, "network_g": network}
    expected = run_pipeline(
        "train", write_train_options(tmp_path / "a", stores, **options), *SHORT_RUN
    )
    option_file = write_train_options(tmp_path / "b", stores, **options)
    workers = "datasets:train:num_worker_per_gpu=1"
    run_pipeline("train", option_file, *SHORT_RUN, "train:total_iter=3", workers)
    resumed = run_pipeline("train", option_file, *SHORT_RUN, flags=["--auto_resume"])
    assert_same_weights(load_saved_checkpoint(resumed), load_saved_checkpoint(expected))
    assert load_saved_checkpoint(resumed)["params"].keys() == {"conv.weight", "conv.bias"}

    weights = resumed / "models/net_g_latest.pth"
    test_file = write_test_options(tmp_path, None, weights, datasets={"test": entry})
    scores = read_scores(run_pipeline("test", test_file))
    assert scores["mean"] == read_scores(resumed, "val_6")["mean"]
    assert [scene["name"] for scene in scores["scenes"]] == ["lq_0000", "lq_0001", "lq_0002"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"lq": torch.rand(2, 3, 4, 5, 3)},
            r"lq of item 0 .* \(C, U, V, H, W\) .* \(2, 3, 4, 5, 3\)",
        ),
        ({"gt": None}, r"must be a dict with the keys \['lq', 'gt'\]"),
        ({"gt": torch.rand(1, 2, 3, 4, 5)}, r"views of \(8, 10\) pixels at scale 2, got \(4, 5\)"),
        ({"gt": torch.full((1, 2, 3, 8, 10), 255.0)}, "white at 1, got a maximum of 255"),
    ],
)
def test_invalid_dataset_item_raises(changes, message):
    item = {"lq": torch.rand(1, 2, 3, 4, 5), "gt": torch.rand(1, 2, 3, 8, 10)} | changes
    with pytest.raises(LFError, match=message):
        PlainDataset([item], {"scale": 2, "phase": "train"}, "datasets:train:")


def test_every_output_is_supervised_and_inference_uses_last():
    trainer, (lq, gt) = make_trainer(TwoStageNetwork(), aux_loss_weight=0.25), make_batch()
    aux_loss, loss = (F.l1_loss(output, gt).item() for output in trainer.network(lq))
    trainer.step(lq, gt)
    assert trainer.pop_log() == pytest.approx({"l_pix": loss, "l_pix_aux0": 0.25 * aux_loss})
    assert trainer.gradients.flat.all()
    sr = upscale(np.full((2, 3, 4, 5, 1), 0.25, np.float32), TwoStageNetwork(), ensemble=True)
    np.testing.assert_allclose(sr, 0.25)


@pytest.mark.parametrize(
    ("arguments", "actual_shape"),
    [({"view_count": 1}, "2, 1, 1, 3, 16, 16"), ({"aux_scale": 1}, "2, 1, 3, 3, 8, 8")],
)
def test_wrong_output_shape_raises_before_any_write(tmp_path, stores, arguments, actual_shape):
    ARCH_REGISTRY.register(TwoStageNetwork)
    network = {"type": "TwoStageNetwork"} | arguments
    with pytest.raises(LFError, match=rf"\(2, 1, 3, 3, 16, 16\), got \({actual_shape}\)"):
        run_pipeline("train", write_train_options(tmp_path, stores, network_g=network), *SHORT_RUN)
    assert not (tmp_path / "experiments").exists()


def test_registered_degradation_is_seeded_by_sample(tmp_path, stores):
    import_model_file(write_example_file(tmp_path, "my_degradation.py"))
    dataset = make_paired_dataset(stores[0], degradation="area_and_shot_noise")
    first, second = (dataset.get_training_pair(SampleKey(0, (1,), (1,))) for _ in range(2))
    assert torch.equal(first["lq"], second["lq"])
    noise = first["lq"][0] - F.avg_pool2d(first["gt"][0], 2)
    assert abs(noise.mean()) < 2e-3 < noise.std() < 0.05
    test_set = make_paired_dataset(stores[1], "test", degradation="area_and_shot_noise")
    assert np.array_equal(test_set.get_example(0).lq, test_set.get_example(0).lq)

    @degradations.register
    def keep_size(gt, scale, rng):
        return gt

    with pytest.raises(LFError, match=r"shape \(3, 3, 3, 24, 24\), got \(3, 3, 3, 48, 48\)"):
        make_paired_dataset(stores[1], "test", degradation="keep_size").get_example(0)
