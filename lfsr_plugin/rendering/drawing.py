"""Random noise, colors, shapes and strokes. Each function uses only the generator `rng`."""

import cv2
import numpy as np
from numpy.random import Generator

FRACTION_BITS = 4  # OpenCV takes subpixel coordinates as fixed-point numbers.


def to_fixed_point(coordinates: np.ndarray) -> np.ndarray:
    """Convert pixel coordinates to int32 with `FRACTION_BITS` fractional bits."""
    return (coordinates * 2**FRACTION_BITS).astype(np.int32)


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Sample a value between `low` and `high` whose logarithm is uniformly distributed."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_count(rng: Generator, size: int, low: float, high: float) -> int:
    """Sample an object count for a `size` x `size` image; `low` and `high` are for 200 x 200."""
    return max(1, round(sample_log_uniform(rng, low, high) * (size / 200) ** 2))


def make_smooth_noise(rng: Generator, size: int, cell: float, stretch: float = 1) -> np.ndarray:
    """Return (size, size) unit noise, interpolated over cells of `cell` x `cell * stretch`."""
    rows, columns = int(size / cell) + 2, int(size / (cell * stretch)) + 2
    noise = rng.standard_normal((rows, columns), dtype=np.float32)
    return cv2.resize(noise, (size, size), interpolation=cv2.INTER_CUBIC)


def make_fractal_noise(rng: Generator, size: int, stretch: float = 1) -> np.ndarray:
    """Return (size, size) unit noise with a power-law spectrum, stretched in x by `stretch`."""
    cells = rng.uniform(1.5, 4) * 2.3 ** np.arange(5)
    gains = cells ** rng.uniform(-0.3, 0.9)
    gains /= np.linalg.norm(gains)
    noise = np.zeros((size, size), np.float32)
    for cell, gain in zip(cells, gains, strict=True):
        noise += float(gain) * make_smooth_noise(rng, size, cell, stretch)
    return noise


def sample_palette(rng: Generator, count: int) -> np.ndarray:
    """Sample (count, 3) RGB colors in [0, 255]: unrelated, of one hue, or saturated."""
    levels, selector = rng.uniform(0, 255, (count, 1)), rng.random()
    if selector < 0.45:
        return np.clip(levels + rng.normal(0, rng.uniform(3, 50), (count, 3)), 0, 255)
    if selector < 0.9:
        hue = rng.normal(0, 0.25, 3) + rng.normal(0, sample_log_uniform(rng, 0.02, 0.2), (count, 3))
        return np.clip(levels * np.exp(hue), 0, 255)
    return np.clip(rng.uniform(-80, 335, (count, 3)), 0, 255)


def sample_colors(rng: Generator, count: int) -> np.ndarray:
    """Sample (count, 3) RGB colors from a palette of `count` colors, or of 2 to 5 as in print."""
    palette = sample_palette(rng, count if rng.random() < 0.5 else int(rng.integers(2, 6)))
    return palette[rng.integers(len(palette), size=count)]


def make_canvas(rng: Generator, height: int, width: int) -> np.ndarray:
    """Return a (height, width, 3) uint8 image of one random color."""
    return cv2.resize(sample_palette(rng, 1).astype(np.uint8)[None], (width, height))


def make_polygons(rng: Generator, shape: tuple[int, ...], radii: np.ndarray) -> list[np.ndarray]:
    """Return a random polygon or ellipse for each of `radii`, in an image of `shape`.

    Each is an (N, 2) array of fixed-point (x, y) vertices.
    """
    count = len(radii)
    vertex_counts = rng.choice([3, 4, 4, 6, 24, 24], count)
    angles = (np.arange(24) + 0.5) * 2 * np.pi / vertex_counts[:, None]
    aspect = np.where(rng.random(count) < 0.3, 1, rng.uniform(0.15, 1, count))[:, None]
    rotation = np.exp(1j * (rng.uniform(0, 2 * np.pi, (count, 1)) * (rng.random() < 0.7)))
    points = (np.cos(angles) + 1j * aspect * np.sin(angles)) * rotation * radii[:, None]
    xy = np.stack([points.real, points.imag], -1) + rng.random((count, 1, 2)) * shape[1::-1]
    return [vertices[:n] for vertices, n in zip(to_fixed_point(xy), vertex_counts, strict=True)]


def draw_shapes(rng: Generator, canvas: np.ndarray, radii: np.ndarray) -> None:
    """Draw a filled or outlined shape on `canvas`, (H, W, 3), for each of `radii`."""
    is_outlined = rng.random(len(radii)) < rng.choice([0, 0.1, 0.7])
    widths = rng.integers(1, 5, len(radii)).tolist()
    polygons = make_polygons(rng, canvas.shape, radii)
    colors = sample_colors(rng, len(radii)).tolist()
    for polygon, color, outlined, width in zip(polygons, colors, is_outlined, widths, strict=True):
        if outlined:
            cv2.polylines(canvas, [polygon], True, color, width, cv2.LINE_AA, FRACTION_BITS)
        else:
            cv2.fillConvexPoly(canvas, polygon, color, cv2.LINE_AA, FRACTION_BITS)


def draw_strokes(rng: Generator, canvas: np.ndarray, colors: np.ndarray, max_width: float) -> None:
    """Draw a straight or curved line on the square `canvas` for each of `colors`, (N, C)."""
    count, size = len(colors), len(canvas)
    curvature_std = rng.choice([0, 0, 0.06, 0.25])
    angles = rng.normal(rng.uniform(0, np.pi), rng.choice([0.03, 0.3, 3]), (count, 1))
    mean_curvature = rng.normal(0, curvature_std, (count, 1))
    angles = angles + np.cumsum(mean_curvature + rng.normal(0, curvature_std / 2, (count, 16)), 1)
    steps = np.stack([np.cos(angles), np.sin(angles)], -1) * sample_log_uniform(rng, 2, 16)
    paths = np.cumsum(steps, 1)
    paths += rng.uniform(0, size, (count, 1, 2)) - paths[:, 8:9]
    widths = np.ceil(rng.uniform(0.3, 1, count) * max_width).astype(int).tolist()
    for path, color, width in zip(to_fixed_point(paths), colors.tolist(), widths, strict=True):
        cv2.polylines(canvas, [path], False, color, width, cv2.LINE_AA, FRACTION_BITS)


def warp_image(rng: Generator, image: np.ndarray) -> np.ndarray:
    """Return the square `image` warped by a smooth random displacement field."""
    size, cell = len(image), sample_log_uniform(rng, 10, 120)
    amplitude = cell * rng.uniform(0.02, 0.18)
    ramp = np.arange(size, dtype=np.float32)
    x, y = (axis + amplitude * make_smooth_noise(rng, size, cell) for axis in (ramp, ramp[:, None]))
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
