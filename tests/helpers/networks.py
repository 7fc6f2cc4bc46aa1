"""`network_g` options of small x2 networks, and a builder that randomizes their weights."""

import torch

from lfsr_plugin.archs import build_network

SAMSSR_OPTIONS = {"type": "SAMSSR", "upscale": 2, "num_feat": 8, "num_group": 1, "num_block": 1}
INTERNET_OPTIONS = SAMSSR_OPTIONS | {"type": "LFInterNet", "ang_res": 3}
EPI_RESNET_OPTIONS = {"type": "EPIResNet", "upscale": 2, "num_feat": 8, "num_block": 1}
CAPTURE_NET_OPTIONS = EPI_RESNET_OPTIONS | {
    "type": "CaptureNet",
    "chroma_feat": 8,
    "chroma_block": 1,
}
DISTGSSR_OPTIONS = INTERNET_OPTIONS | {"type": "DistgSSR"}
DISTGASR_OPTIONS = {
    "type": "DistgASR",
    "input_ang_res": 2,
    "ang_res": 3,
    "num_feat": 8,
    "num_group": 1,
    "num_block": 1,
}
EPIT_OPTIONS = EPI_RESNET_OPTIONS | {"type": "EPIT"}
LFT_OPTIONS = EPI_RESNET_OPTIONS | {"type": "LFT"}
SHEAR_ATTENTION_OPTIONS = {"type": "ShearAttention", "backbone": EPI_RESNET_OPTIONS}
EDSR_OPTIONS = {
    "type": "EDSR",
    "num_in_ch": 3,
    "num_out_ch": 3,
    "num_feat": 8,
    "num_block": 1,
    "upscale": 2,
}
PER_VIEW_OPTIONS = {"type": "PerView", "network": EDSR_OPTIONS}


def build_random_network(options):
    """Build a network in eval mode, with random values in its zero-initialized parameters.

    A zero-initialized head would make the output independent of all earlier layers.
    """
    network = build_network(options).eval()
    for parameter in network.parameters():
        if not parameter.any():
            torch.nn.init.normal_(parameter, std=0.05)
    return network
