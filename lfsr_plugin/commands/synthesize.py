"""`lfsr synthesize`: add views to scenes on disk, writing each view as soon as it is computed."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from lfsr_plugin.commands.scene_output import OutputOptions, WriterFactory, write_scenes
from lfsr_plugin.formats.discovery import SceneFile
from lfsr_plugin.geometry.synthesis import ViewSynthesizer, collect_views
from lfsr_plugin.inference.predictor import ProgressCallback
from lfsr_plugin.inference.synthesis import (
    iter_synthesized_views,
    load_angular_network,
    validate_grids,
)
from lfsr_plugin.lightfield.alpha import split_alpha
from lfsr_plugin.lightfield.grid import Grid
from lfsr_plugin.utils.device import select_device


def synthesize_scenes(
    scenes: list[SceneFile],
    output: OutputOptions,
    grid: Grid,
    weights: str | None = None,
    device: str | None = None,
) -> None:
    """Resample each of `scenes` to `grid` and write it, then print a summary.

    `weights` and `device` are as in `lfsr_plugin.synthesize_views`. A scene that fails does not
    stop the others; the failures are raised at the end as one `LFError`.
    """
    selected_device = select_device(device)
    network = load_angular_network(weights, grid, selected_device) if weights else None
    # A quilt holds one row of views, so no other is computed unless a network needs them.
    is_single_row = output.resolved_format == "quilt" and not network
    output_grid = (1, grid[1]) if is_single_row else grid

    def synthesize_scene(
        scene: SceneFile, open_writer: WriterFactory, report_progress: ProgressCallback
    ) -> None:
        source = output.prepare_input(scene.read())
        lf, is_left_to_right = source.stack_alpha(), source.is_left_to_right
        if is_single_row:
            indices = output.select_view_indices(source.samples, is_left_to_right)
            lf, is_left_to_right = lf[*np.moveaxis(indices, 2, 0)], True
        validate_grids(lf.shape, output_grid, network)
        synthesizer = ViewSynthesizer(
            lf, selected_device, is_left_to_right=is_left_to_right, is_rectified=is_single_row
        )
        views = iter_synthesized_views(synthesizer, output_grid, network, report_progress)
        shape = (*output_grid, *lf.shape[2:])
        if output.resolved_format in ("quilt", "centre") and not is_single_row:
            result = collect_views(shape, views)
            indices = output.select_view_indices(split_alpha(result)[0], is_left_to_right)
            shape = (*indices.shape[:2], *lf.shape[2:])
            views = (((u, v), result[*indices[u, v]]) for u, v in np.ndindex(shape[:2]))
        with open_writer(shape, source) as writer:
            for (u, v), view in views:
                writer.write_view(u, v, view)

    write_scenes(
        scenes,
        replace(output, quilt_view_count=grid[1]),
        synthesize_scene,
        "Synthesized",
        extra_inputs=[Path(weights).expanduser()] if weights else [],
        detail=f" with {output_grid[0]}x{output_grid[1]} views",
    )
