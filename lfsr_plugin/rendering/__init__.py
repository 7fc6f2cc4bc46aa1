"""Procedural light fields of textured, shaded, occluding layers, with lens and sensor artifacts."""

from lfsr_plugin.rendering.scenes import make_scene_rng, render_scene, render_with_disparity

__all__ = ["make_scene_rng", "render_scene", "render_with_disparity"]
