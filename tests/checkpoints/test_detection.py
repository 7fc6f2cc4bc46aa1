"""Detection of published checkpoints, on random tensors with the published names and shapes."""

import pytest
import torch

from lfsr_plugin import LFError, load_network
from lfsr_plugin.archs import model_files
from lfsr_plugin.checkpoints.checkpoint import Checkpoint

C = 8
CONV, CONV_3D = (C, C, 3, 3), (C, C, 1, 3, 3)


def add_prefix(prefix, shapes):
    return {f"{prefix}.{name}": shape for name, shape in shapes.items()}


def make_distgssr_shapes():
    block = {"SpaConv.0": CONV, "SpaConv.2": CONV, "fuse.0": (C, 18, 1, 1), "fuse.2": CONV}
    block |= {"AngConv.0": (2, C, 3, 3), "AngConv.2": (18, 2, 1, 1)}
    block |= {"EPIConv.0": (4, C, 1, 9), "EPIConv.2": (12, 4, 1, 1)}
    group = add_prefix("Block.0", block) | {"conv": CONV}
    shapes = add_prefix("disentg.Group.0", group) | add_prefix("disentg.Group.1", group)
    shapes |= {"init_conv": (C, 1, 3, 3), "disentg.conv": CONV, "upsample.2": (1, C, 1, 1)}
    return shapes | {"upsample.0": (4 * C, C, 1, 1), "upsample.0.bias": (4 * C,)}


def make_distgasr_shapes():
    block = {"SpaConv.0": CONV, "SpaConv.2": CONV, "squeezeConv.0": (C, 4 * C, 1, 1)}
    block |= {"AngConv.0": (C, C, 2, 2), "AngConv.2": (4 * C, C, 1, 1)}
    block |= {"EPIConv.0": (C, C, 1, 4), "EPIConv.2": (2 * C, C, 1, 1)}
    group = add_prefix("Blocks.0", block) | add_prefix("Blocks.1", block)
    shapes = add_prefix("DistgGroup.Group.0", group | {"fuse": (C, 3 * C, 1, 1)})
    shapes |= {"init_conv": (C, 1, 3, 3), "DistgGroup.fuse": (C, C, 1, 1)}
    head = {"0": (C, C, 2, 2), "2": (25 * C, C, 1, 1), "4": (1, C, 3, 3)}
    return shapes | add_prefix("UpSample", head)


def make_layer_shapes(size):
    norms = ("norm", "norm.bias", "feed_forward.0", "feed_forward.0.bias")
    shapes = {"attention.in_proj_weight": (3 * size, size), "attention.out_proj": (size, size)}
    shapes |= {"feed_forward.1": (2 * size, size), "feed_forward.4": (size, 2 * size)}
    return shapes | dict.fromkeys(norms, (size,))


def make_transformer_shapes(block):
    shapes = {f"conv_init.{i}": CONV_3D for i in (0, 2, 4)} | {"conv_init0.0": (C, 1, 1, 3, 3)}
    shapes |= {"upsampling.0": (9 * C, C, 1, 1), "upsampling.3": (1, C, 3, 3)}
    for index in range(3):
        shapes |= add_prefix(f"altblock.{index}", block)
    return shapes


def make_epit_shapes():
    layer = make_layer_shapes(2 * C) | {"linear_in": (2 * C, C), "linear_out": (C, 2 * C)}
    convs = {f"conv.{i}": CONV_3D for i in (0, 2, 4)}
    return make_transformer_shapes(add_prefix("epi_trans", layer) | convs)


def make_lft_shapes():
    spatial = make_layer_shapes(2 * C) | {"MLP": (2 * C, 9 * C), "linear.0": (C, 2 * C, 1, 1, 1)}
    angular = add_prefix("ang_trans", make_layer_shapes(C))
    return make_transformer_shapes(add_prefix("spa_trans", spatial) | angular)


def save_published(path, shapes, prefix=""):
    """Save random weights. The suffix `.weight` is implied in the keys of `shapes`."""
    state_dict = {
        prefix + name + ("" if name.endswith(("weight", "bias")) else ".weight"): torch.rand(shape)
        for name, shape in shapes.items()
    }
    torch.save({"epoch": 1, "state_dict": state_dict}, path, _use_new_zipfile_serialization=False)
    return state_dict


@pytest.mark.parametrize("prefix", ["", "module."])
@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        (
            make_distgssr_shapes(),
            {"type": "DistgSSR", "ang_res": 3, "upscale": 2, "num_group": 2, "num_block": 1},
        ),
        (
            make_distgasr_shapes(),
            {"type": "DistgASR", "input_ang_res": 2, "ang_res": 5, "num_group": 1, "num_block": 2},
        ),
        (make_epit_shapes(), {"type": "EPIT", "upscale": 3, "num_block": 3}),
        (make_lft_shapes(), {"type": "LFT", "upscale": 3, "num_block": 3}),
    ],
)
def test_network_is_detected_whatever_the_file_name(tmp_path, shapes, expected, prefix):
    path = tmp_path / "Other_7x7_4x_model.pth"
    state_dict = save_published(path, shapes, prefix)
    network = load_network(path)
    assert network.options == expected | {"num_feat": C}
    loaded, saved = (
        sorted(tensor.flatten().tolist() for tensor in tensors.values())
        for tensors in (network.state_dict(), state_dict)
    )
    assert loaded == saved


def test_extension_of_known_network_requires_its_model_file(tmp_path):
    path = tmp_path / "Extended_5x5_3x_model.pth"
    save_published(path, make_epit_shapes() | {"altblock.0.gate": (C, C)})
    with pytest.raises(LFError, match=r"--model_file <directory>/Extended\.py"):
        load_network(path)


def test_imported_model_file_takes_priority_over_detection(tmp_path, monkeypatch):
    path = tmp_path / "Modified_5x5_3x_model.pth"
    save_published(path, make_epit_shapes())
    monkeypatch.setitem(model_files.MODEL_MODULES, "Modified", model_files)
    assert Checkpoint.read(path).get_network_options()["type"] == "BasicLFSRNet"
