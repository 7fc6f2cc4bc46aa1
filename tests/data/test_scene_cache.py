import numpy as np

from lfsr_plugin.data.loader import SampleKey
from lfsr_plugin.data.scene_cache import SceneCache
from lfsr_plugin.data.synthetic import LFSyntheticDataset
from tests.helpers.light_fields import make_random_array


def test_cache_renders_each_scene_once_until_evicted():
    rendered_indices = []

    def render_scene(index):
        rendered_indices.append(index)
        return make_random_array(2, 2, 3, 3, 3, seed=index)

    cache = SceneCache(render_scene, max_distance=2)
    for index in (0, 1, 0, 2, 1, 3, 2, 0):
        np.testing.assert_array_equal(cache[index], make_random_array(2, 2, 3, 3, 3, seed=index))
    assert rendered_indices == [0, 1, 2, 3, 0]
    directory = cache.directory
    del cache
    assert not directory.exists()


def test_cached_patches_are_distinct_and_independent_of_access_order():
    options = {"phase": "train", "scale": 2, "gt_size": 16, "ang_res": 2, "pool_size": 2}
    keys = [SampleKey(0, (index,), (0,), index) for index in range(40)]
    forward, backward = LFSyntheticDataset(options), LFSyntheticDataset(options)
    patches = [forward[key]["gt"].numpy().tobytes() for key in keys]
    assert patches == [backward[key]["gt"].numpy().tobytes() for key in keys[::-1]][::-1]
    assert len(set(patches)) == 40
    assert len(list(forward.scene_cache.directory.iterdir())) == 4
