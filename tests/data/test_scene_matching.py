from types import SimpleNamespace

import pytest

from lfsr_plugin import LFError
from lfsr_plugin.data.sources import match_scenes


def match_names(requested, available):
    scenes = [SimpleNamespace(set_name="set", name=name) for name in available]
    matches = match_scenes([("set", name) for name in requested], scenes, "root")
    return [scene.name for scene in matches]


@pytest.mark.parametrize(
    ("requested", "available"),
    [
        (["a", "b"], ["ax4", "bx4"]),
        (["a", "a2"], ["a_LR", "a2_LR"]),
        (["a_HR", "b_HR"], ["a_LR_x4", "b_LR_x4"]),
        (["a_gt", "bike.1"], ["a", "bike"]),
        (["bo", "box4"], ["bo", "box4"]),
    ],
)
def test_names_match_despite_suffixes(requested, available):
    assert match_names(requested, available[::-1]) == available


@pytest.mark.parametrize(
    ("requested", "available"),
    [
        (["bike.1", "bike.2"], ["bike"]),
        (["box4"], ["box2"]),
        (["a"], ["ax2", "ax4"]),
        (["a"], ["a2"]),
    ],
)
def test_missing_or_ambiguous_match_raises(requested, available):
    with pytest.raises(LFError, match="one scene"):
        match_names(requested, available)
