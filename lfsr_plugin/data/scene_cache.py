"""A cache of rendered scenes. Cropping a patch costs about 1% of rendering a scene."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path

import numpy as np

from lfsr_plugin.lightfield.color import convert_dtype


def _remove_directory(directory: Path, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # Forked workers inherit the finalizer.
        shutil.rmtree(directory, ignore_errors=True)


class SceneCache:
    """Maps a scene index to a uint8 scene. It uses temporary files, which loader workers share.

    Args:
        render: Renders the (U, V, H, W, C) scene with a given index.
        max_distance: A cache miss evicts the scenes whose index differs by more than this.
    """

    def __init__(self, render: Callable[[int], np.ndarray], max_distance: int) -> None:
        self.render, self.max_distance = render, max_distance
        self.directory = Path(tempfile.mkdtemp(prefix="lfsr-pool-"))
        weakref.finalize(self, _remove_directory, self.directory, os.getpid())

    def __getitem__(self, index: int) -> np.ndarray:
        path = self.directory / f"{index}.npy"
        try:
            return np.load(path, mmap_mode="r")
        except FileNotFoundError:
            scene = convert_dtype(self.render(index), np.uint8)
        for cached_path in self.directory.glob("*.npy"):
            if abs(int(cached_path.stem) - index) > self.max_distance:
                cached_path.unlink(missing_ok=True)
        temporary_path = path.with_suffix(f".{os.getpid()}")
        with temporary_path.open("wb") as file:
            np.save(file, scene)
        temporary_path.replace(path)
        return scene
