import numpy as np

from lfsr_plugin.data.synthetic import LFSyntheticDataset
from lfsr_plugin.lightfield.color import to_float


def render_first_scene(**options):
    dataset = LFSyntheticDataset({"scale": 2, "gt_size": 32, "num_scenes": 2} | options)
    return to_float(dataset.get_example(0).gt)


def test_scenes_are_determined_by_seed_and_phase():
    scene = render_first_scene()
    np.testing.assert_array_equal(render_first_scene(), scene)
    assert not np.array_equal(render_first_scene(seed=1), scene)
    assert not np.array_equal(render_first_scene(phase="train"), scene)


def test_validation_scenes_are_textured():
    dataset = LFSyntheticDataset({"scale": 4, "grey": True, "phase": "val", "ang_res": 2})
    assert min(dataset.get_example(index).gt.std() for index in range(len(dataset))) > 0.01
