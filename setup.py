from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

PROJECT_ROOT = Path(__file__).parent
STARTUP_HOOK = (
    'import os; os.environ.get("LFSR_PLUGIN_AUTOLOAD") == "0" '
    'or __import__("_lfsr_startup").install()\n'
)


class BuildWithStartup(build_py):
    """Add the option files, and the `.pth` file that loads the plugin along with BasicSR."""

    def run(self) -> None:
        super().run()
        if self.editable_mode:
            root = Path(self.get_finalized_command("install").install_lib)
        else:
            root = Path(self.build_lib)
            self.copy_tree(str(PROJECT_ROOT / "options"), str(root / "lfsr_plugin" / "options"))
        # Named to sort after an editable install's own `.pth`, which makes the module importable.
        (root / "lfsr_plugin_startup.pth").write_text(STARTUP_HOOK)


requirements = [
    line.split("#")[0].strip()
    for line in (PROJECT_ROOT / "requirements.txt").read_text().splitlines()
]

setup(
    name="lfsr_plugin",
    version="0.1.0",
    description="Light-field super-resolution as a plugin for BasicSR",
    long_description=(PROJECT_ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.14",
    packages=find_packages(include=["lfsr_plugin*"]),
    py_modules=["_lfsr_startup"],
    package_data={
        "lfsr_plugin": ["py.typed", "weights/*.pth", "report/*.jinja", "evaluation/*.csv"]
    },
    # BasicSR is missing here because pip cannot build it on this Python; `lfsr setup` can.
    install_requires=list(filter(None, requirements)),
    extras_require={
        "lpips": ["lpips", "huggingface_hub", "safetensors"],
        "onnx": ["onnx", "onnxscript", "onnxruntime"],
        "video": ["imageio-ffmpeg"],
    },
    entry_points={"console_scripts": ["lfsr = lfsr_plugin.cli:main"]},
    cmdclass={"build_py": BuildWithStartup},
)
