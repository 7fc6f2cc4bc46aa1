"""Small stores and datasets."""

from lfsr_plugin.data.base import SampleKey
from lfsr_plugin.data.paired import LFPairedImageDataset
from lfsr_plugin.data.prepare import StoreEntry, write_stores


def write_train_store(directory, *light_fields):
    """Write `light_fields` to `directory/train.lmdb`, and return that path."""
    entries = [
        StoreEntry("train", "set", f"scene{index}", lambda lf=lf: lf)
        for index, lf in enumerate(light_fields)
    ]
    (path,) = write_stores(entries, directory)
    return path


def make_paired_dataset(root, phase="train", **options):
    """Build an x2 dataset of 3x3 views and 24-pixel patches. `root` may be None."""
    defaults = {"dataroot_gt": root and str(root), "scale": 2, "gt_size": 24, "ang_res": 3}
    return LFPairedImageDataset(defaults | {"phase": phase} | options)


def sample_training_pairs(dataset, count=24):
    """Sample `count` pairs from the first scene, each with a different seed."""
    return [dataset.get_training_pair(SampleKey(0, (seed,), (seed,))) for seed in range(count)]
