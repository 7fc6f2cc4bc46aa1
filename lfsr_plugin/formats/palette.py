"""One palette for all frames of a GIF."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

_COLOR_COUNT = 256
_RARE_COLOR_COUNT = 48  # Entries for small objects, which the median cut would ignore.
_MAX_SAMPLE_COUNT = 2**18


def _list_distinct_colors(frames: Sequence[np.ndarray]) -> np.ndarray:
    """Return the (N, 3) colors that occur in any of the (H, W, 3) uint8 `frames`."""
    is_present = np.zeros(2**24, bool)
    for frame in frames:
        red, green, blue = np.moveaxis(frame, 2, 0).astype(np.int32)
        is_present[red << 16 | green << 8 | blue] = True
    return np.stack(np.unravel_index(np.flatnonzero(is_present), (256,) * 3), axis=1)


def _run_median_cut(frames: Sequence[np.ndarray], color_count: int) -> np.ndarray:
    """Return up to `color_count` frequent colors, (N, 3), from a random sample of each frame."""
    rng, sample_count = np.random.default_rng(0), math.ceil(_MAX_SAMPLE_COUNT / len(frames))
    height, width = frames[0].shape[:2]
    samples = [frame[*rng.integers((height, width), size=(sample_count, 2)).T] for frame in frames]
    palette = Image.fromarray(np.stack(samples)).quantize(color_count).getpalette()
    return np.array(palette).reshape(-1, 3)


def compute_palette(frames: Sequence[np.ndarray]) -> np.ndarray:
    """Return up to 256 uint8 colors, (N, 3), for (H, W, 3) uint8 `frames`.

    Most entries follow the frequency of colors. The others go, one at a time, to the color of any
    frame that is farthest from the palette.
    """
    from scipy.spatial import KDTree  # Slow to import.

    colors = _list_distinct_colors(frames)
    if len(colors) <= _COLOR_COUNT:
        return colors.astype(np.uint8)
    palette = list(_run_median_cut(frames, _COLOR_COUNT - _RARE_COLOR_COUNT))
    squared_distances = KDTree(palette).query(colors)[0] ** 2
    channels = np.ascontiguousarray(colors.T, np.float32)
    while len(palette) < _COLOR_COUNT:
        index = squared_distances.argmax()
        palette.append(colors[index])
        differences = channels - channels[:, index, None]
        np.minimum(squared_distances, (differences**2).sum(0), out=squared_distances)
    return np.array(palette, np.uint8)
