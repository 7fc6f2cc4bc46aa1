"""Views of a layered scene through cameras at arbitrary positions, rendered by OpenCV."""

import cv2
import numpy as np

VIEW_SIZE = (72, 96)
NEAR, FAR = -1.5, 0.6
_MARGIN = 24
NEAR_BOX = np.s_[14:58, 24:72]


def make_regular_positions(grid):
    """Return the float (du, dv) of each view from the central view, of shape (U, V, 2)."""
    return np.moveaxis(np.indices(grid), 0, 2) - np.array(grid) // 2.0


def make_gt_disparity():
    """Return the disparity map of `render_rig` at position 0."""
    disparity = np.full(VIEW_SIZE, FAR, np.float32)
    disparity[NEAR_BOX] = NEAR
    return disparity


def _translate_layer(layer, shift):
    matrix = np.array([[1, 0, shift[1] - _MARGIN], [0, 1, shift[0] - _MARGIN]])
    return cv2.warpAffine(layer, matrix, VIEW_SIZE[::-1], flags=cv2.INTER_LANCZOS4)


def render_rig(positions, displacements=0, seed=0):
    """Return float32 RGB views of a rectangle at `NEAR` over a plane at `FAR`.

    Args:
        positions: The (y, x) of each camera, of shape (U, V, 2).
        displacements: The (dy, dx) of each view in pixels, broadcastable to `positions`.
        seed: The seed of the textures.
    """
    rng, shape = np.random.default_rng(seed), np.add(VIEW_SIZE, 2 * _MARGIN)
    foreground, background = (
        0.4 + 0.6 * cv2.GaussianBlur(rng.normal(size=(*shape, 3)), (0, 0), 1.5).clip(-0.5, 0.5)
        for _ in range(2)
    )
    mask = np.pad(make_gt_disparity() == NEAR, _MARGIN).astype(float)
    displacements = np.broadcast_to(displacements, positions.shape)
    lf = np.empty((*positions.shape[:2], *VIEW_SIZE, 3), np.float32)
    for view in np.ndindex(positions.shape[:2]):
        near_shift, far_shift = (d * positions[view] + displacements[view] for d in (NEAR, FAR))
        alpha = _translate_layer(mask, near_shift).clip(0, 1)[..., None]
        lf[view] = alpha * _translate_layer(foreground, near_shift)
        lf[view] += (1 - alpha) * _translate_layer(background, far_shift)
    return lf


def rotate_view(view, degrees, scale=1):
    """Rotate and scale an (H, W, C) view about its center."""
    height, width = view.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, scale)
    return cv2.warpAffine(view, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)
