"""The import hook and the Python API have no side effects on other programs."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from _lfsr_startup import REGISTRY_NAMES
from lfsr_plugin import load_network, upscale
from tests.helpers.environment import REPOSITORY_ROOT

REGISTRY_SOURCE = f"""
class Registry(dict):
    def __iter__(self): return iter(self.items())
{", ".join(REGISTRY_NAMES)} = (Registry() for _ in range(4))
"""
BASICSR_LAYOUT = {"train.py": "", "test.py": "", "utils/options.py": "", "utils/registry.py": ""}
PRINT_PLUGIN_MODULES = "print(sorted(m for m in sys.modules if m.startswith('lfsr_plugin')))"


def run_python_with_hook(code, working_directory, *argv):
    code = f"import sys, _lfsr_startup; _lfsr_startup.install()\n{code}"
    return subprocess.run(
        [sys.executable, "-c", code, *argv],
        cwd=working_directory,
        env=os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT)},
        capture_output=True,
        text=True,
    )


def write_vendored_basicsr(directory, sources):
    for name, source in sources.items():
        (directory / "basicsr" / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / "basicsr" / name).write_text(source)


@pytest.mark.parametrize(
    "sources",
    [
        {"__init__.py": ""},
        {"__init__.py": "from .utils import registry", "utils/registry.py": REGISTRY_SOURCE},
        {"__init__.py": "from .utils import options, registry", **BASICSR_LAYOUT},
    ],
)
def test_incompatible_basicsr_is_not_patched(tmp_path, sources):
    write_vendored_basicsr(tmp_path, sources)
    code = f"import basicsr; {PRINT_PLUGIN_MODULES}; print('torch' in sys.modules)"
    result = run_python_with_hook(code, tmp_path)
    assert result.stdout == "[]\nFalse\n", result.stderr
    code = "from lfsr_plugin.cli import main; main(['train', '-opt', 'a'])"
    result = run_python_with_hook(code, tmp_path)
    assert "is not a compatible BasicSR" in result.stderr
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize("argv", [["-opt"], ["-opt", "fork.yml"]])
def test_fork_keeps_its_parse_options_and_registered_names(tmp_path, argv):
    (tmp_path / "fork.yml").write_text("model_type: LFSRModel")
    sources = {
        "__init__.py": "from .utils import options, registry",
        "utils/registry.py": REGISTRY_SOURCE + "MODEL_REGISTRY['LFSRModel'] = object",
        "utils/options.py": "def parse_options(a, *, b): return a + b",
    }
    write_vendored_basicsr(tmp_path, BASICSR_LAYOUT | sources)
    code = "import basicsr; print(basicsr.options.parse_options(1, b=2), 'torch' in sys.modules)"
    assert run_python_with_hook(code, tmp_path, *argv).stdout == "3 False\n"


def test_plugin_is_imported_only_on_lookup_of_its_names(tmp_path):
    code = f"""
from basicsr.utils import registry
assert registry.ARCH_REGISTRY.get('EDSR') and 'Other' not in registry.MODEL_REGISTRY
{PRINT_PLUGIN_MODULES}
print(registry.MODEL_REGISTRY.get('LFSRModel').__name__)
for key, declared in _lfsr_startup.REGISTRY_NAMES.items():
    actual = {{name for name, entry in getattr(registry, key) if 'lfsr_plugin' in entry.__module__}}
    assert actual <= set(declared), f'add {{actual - set(declared)}} to REGISTRY_NAMES'
"""
    result = run_python_with_hook(code, tmp_path)
    assert (result.stdout, result.returncode) == ("[]\nLFSRModel\n", 0), result.stderr


def test_other_models_use_original_parse_options(tmp_path, monkeypatch):
    from basicsr.utils.options import parse_options

    (tmp_path / "a.yml").write_text(
        "{name: a, model_type: SRModel, num_gpu: 0, datasets: {}, path: {}, custom_key: 1}"
    )
    monkeypatch.setattr(sys, "argv", ["train.py", "-opt", str(tmp_path / "a.yml")])
    assert parse_options(str(tmp_path))[0]["custom_key"] == 1


def test_load_network_and_upscale_preserve_rng_state():
    expected = torch.get_rng_state()
    load_network("light_x2")
    upscale(np.zeros((1, 2, 4, 4, 1), np.float32), "light_x2")
    assert torch.equal(torch.get_rng_state(), expected)
