"""Light-field networks. BasicSR is imported only to build a network from its registry."""

from lfsr_plugin.archs.base import LFNetwork
from lfsr_plugin.archs.basiclfsr import BasicLFSRNet
from lfsr_plugin.archs.bicubic import LFBicubic
from lfsr_plugin.archs.capture import CaptureNet
from lfsr_plugin.archs.distgasr import DistgASR
from lfsr_plugin.archs.distgssr import DistgSSR
from lfsr_plugin.archs.edsr import LumaEDSR
from lfsr_plugin.archs.epi_resnet import EPIResNet
from lfsr_plugin.archs.epit import EPIT
from lfsr_plugin.archs.internet import LFInterNet
from lfsr_plugin.archs.lft import LFT
from lfsr_plugin.archs.model_files import import_model_file
from lfsr_plugin.archs.per_view import PerView
from lfsr_plugin.archs.registry import ARCHS, build_network, register
from lfsr_plugin.archs.samssr import SAMSSR
from lfsr_plugin.archs.shear_attention import ShearAttention

__all__ = [
    "ARCHS",
    "EPIT",
    "LFT",
    "SAMSSR",
    "BasicLFSRNet",
    "CaptureNet",
    "DistgASR",
    "DistgSSR",
    "EPIResNet",
    "LFBicubic",
    "LFInterNet",
    "LFNetwork",
    "LumaEDSR",
    "PerView",
    "ShearAttention",
    "build_network",
    "import_model_file",
    "register",
]
