import subprocess
import sys

import pytest

from lfsr_plugin import LFError
from lfsr_plugin.archs import build_network
from tests.helpers.networks import (
    EDSR_OPTIONS,
    INTERNET_OPTIONS,
    SAMSSR_OPTIONS,
    SHEAR_ATTENTION_OPTIONS,
)

REGISTRATION_SCRIPT = """
import sys
from lfsr_plugin.archs import LFNetwork, register

@register
class RegisteredBefore(LFNetwork): ...

assert "basicsr" not in sys.modules
from basicsr.utils.registry import ARCH_REGISTRY

assert ARCH_REGISTRY.get("RegisteredBefore") is RegisteredBefore

@register
class RegisteredAfter(LFNetwork): ...

assert "RegisteredAfter" in ARCH_REGISTRY.keys()
assert ARCH_REGISTRY.get("RegisteredAfter") is RegisteredAfter
"""


def test_networks_registered_before_and_after_basicsr_import_are_in_arch_registry():
    subprocess.run([sys.executable, "-c", REGISTRATION_SCRIPT], check=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (SAMSSR_OPTIONS | {"num_feats": 8}, "did you mean 'num_feat'"),
        (SAMSSR_OPTIONS | {"num_feat": 12}, "multiple of 8"),
        (SAMSSR_OPTIONS | {"upscale": "two"}, "network_g:upscale"),
        (INTERNET_OPTIONS | {"upsampling": "cubic"}, "'nearest'"),
        (INTERNET_OPTIONS | {"interactions": [0]}, "from 1 to 1"),
        (SHEAR_ATTENTION_OPTIONS | {"disparities": [1, 2]}, "must contain 0"),
        (EDSR_OPTIONS, "PerView"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(LFError, match=message):
        build_network(options)
