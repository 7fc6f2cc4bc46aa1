"""`lfsr prepare`: write the training and test stores."""

from pathlib import Path

from lfsr_plugin.data.prepare import list_file_entries, list_rendered_entries, write_stores
from lfsr_plugin.formats.base import ReadOptions


def run_prepare(
    source: Path | int,
    read_options: ReadOptions,
    split: str | None,
    output_directory: Path,
    overwrite: bool,
) -> None:
    """Write the stores, and print the number of scenes in each.

    Args:
        source: The path of the scenes, or the number of training scenes to render.
        read_options: How to read the scenes. Its grid also applies to rendered scenes.
        split: "train" or "test", for scenes outside a `training/` or `test/` directory.
        output_directory: The directory for `train.lmdb` and `test.lmdb`.
        overwrite: Whether to replace existing stores.
    """
    if isinstance(source, Path):
        entries, skipped = list_file_entries(source, read_options, split)
    else:
        entries, skipped = list_rendered_entries(source, read_options.grid or (5, 5)), []
    for path, scene_count in write_stores(entries, output_directory, overwrite).items():
        print(f"{path}: {scene_count} scenes")
    if skipped:
        first_path = skipped[0].relative_path
        print(f"Skipped {len(skipped)} scenes outside training/ and test/, such as {first_path}")
