"""`lfsr convert`: write light fields in another format."""

from collections.abc import Callable

import numpy as np

from lfsr_plugin.commands.scene_output import OutputOptions, WriterFactory, write_scenes
from lfsr_plugin.formats.discovery import SceneFile


def run_convert(scenes: list[SceneFile], output: OutputOptions) -> None:
    """Convert `scenes` and print a summary; then raise `LFError` if any scene failed."""

    def convert_scene(
        scene: SceneFile, open_writer: WriterFactory, report_progress: Callable[[float], None]
    ) -> None:
        source = output.prepare_input(scene.read())
        view_indices = output.select_view_indices(source.samples, source.is_left_to_right)
        rows, columns, _ = view_indices.shape
        lf = source.stack_alpha()
        with open_writer((rows, columns, *lf.shape[2:]), source) as writer:
            for u, v in np.ndindex(rows, columns):
                writer.write_view(u, v, lf[tuple(view_indices[u, v])])
                report_progress(1 / (rows * columns))

    write_scenes(scenes, output, convert_scene, "Converted")
