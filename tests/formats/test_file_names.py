"""Inference of the views and their grid from file names."""

import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lfsr_plugin import LFError
from lfsr_plugin.formats.base import ReadOptions
from lfsr_plugin.formats.detection.file_names import find_views
from lfsr_plugin.formats.detection.grid import infer_view_indices

OTHER_FILES = ["thumbnail.jpg", "._view_1_1.png", "Thumbs.db", "gt_depth_1.png", "mask_lowres.png"]


def make_name_grid(template, rows, columns, start=0):
    def format_name(u, v):
        return template.format(
            u=u + start, v=v + start, n=u * columns + v + start, y=-8.25 * u, x=30.5 - 61 * v
        )

    return [[format_name(u, v) for v in range(columns)] for u in range(rows)]


def arrange_names(names, **read_options):
    """Return the grid of names that the reader infers for constant images."""
    read_options = ReadOptions(**read_options)
    names, grid = find_views(names, read_options)
    indices = infer_view_indices(np.zeros((len(names), 1, 1, 1)), grid or read_options.grid, names)
    return [[names[index] for index in row] for row in indices]


def flatten_rows(rows):
    return list(itertools.chain(*rows))


@given(
    st.sampled_from(
        [
            "view_{u:02}_{v:02}.png",
            "View_{u}_{v}.BMP",
            "{u}_{v}.tif",
            "2067_{u:02}_{v:02}.png",
            "out_{u:02}_{v:02}_{y:f}_{x:f}_.png",
            "Original Camera_{u}_{v}_{y}_{x}_30_36.jpg",
            "scène.{u}.{v}.jpeg",
            "img-{u}-{v}.png",
            "mask_scene_{u}_{v}.png",
            "frame{n}_r{u}_c{v}.png",
            "x{v}_y{u}.png",
            "{v:03}_{u:03}.ppm",
            "sai_{u:02}{v:02}.png",
        ]
    ),
    st.integers(2, 13),
    st.integers(2, 13),
    st.integers(-7, 11),
    st.randoms(),
)
@settings(max_examples=150)
def test_two_indices_give_row_and_column(template, rows, columns, start, random):
    if template in ("sai_{u:02}{v:02}.png", "{v:03}_{u:03}.ppm", "frame{n}_r{u}_c{v}.png"):
        start = abs(start)
    start = max(start, 1 - min(rows, columns))  # A hyphen in every name is a separator, not a sign.
    expected = make_name_grid(template, rows, columns, start)
    names = flatten_rows(expected) + OTHER_FILES
    random.shuffle(names)
    assert arrange_names(names) == expected


@given(
    st.sampled_from(["input_Cam{n:03}.png", "img-{n}.png", "take2_{n:02}_8bit.png"]),
    st.integers(2, 12),
    st.integers(0, 30),
)
def test_sequential_index_gives_square_grid(template, grid_size, start):
    expected = make_name_grid(template, grid_size, grid_size, start)
    depth_maps = flatten_rows(make_name_grid("gt_depth_Cam{n:03}.png", grid_size, grid_size))
    assert arrange_names(flatten_rows(expected) + depth_maps + OTHER_FILES) == expected


@pytest.mark.parametrize(
    "row",
    [
        ["left.png", "right.png"],
        ["Scene3_L.jpg", "Scene3_R.jpg"],
        ["imgLeft.png", "imgCenter.png", "imgRight.png"],
    ],
)
def test_stereo_labels_give_one_row(row):
    assert arrange_names([*row[::-1], "disp_left.pfm", "disp_right.pfm"]) == [row]


def test_read_options_override_inference():
    expected = make_name_grid("{n}.png", 2, 3)
    assert arrange_names(flatten_rows(expected), grid=(2, 3)) == expected
    expected = make_name_grid("a_{v}_{u}.png", 2, 3)
    assert arrange_names(flatten_rows(expected), layout="vu") == expected
    left, right = make_name_grid("left{n}.png", 2, 2), make_name_grid("right{n}.png", 2, 2)
    assert arrange_names(flatten_rows(left + right), key="right") == right


GRID_NAMES = flatten_rows(make_name_grid("v_{u}_{v}.png", 5, 5, start=1))
CROSS_NAMES = [name for name in GRID_NAMES if "3" in name]
SEQUENCE_NAMES = flatten_rows(make_name_grid("i{n}.png", 5, 5))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (GRID_NAMES[:7] + GRID_NAMES[8:], "missing.* 2_3$"),
        (GRID_NAMES[:10] + GRID_NAMES[15:], "missing.* 3_1, 3_2"),
        (CROSS_NAMES, "missing.*and 11 more"),
        (GRID_NAMES + ["v_6_1.png"], "v_6_1.png: outside"),
        (GRID_NAMES + ["v_02_03.png"], "v_02_03.png and v_2_3.png are the same view"),
        (GRID_NAMES + ["v_2_3 copy.png"], "v_2_3 copy.png is a duplicate"),
        (GRID_NAMES + ["v_2_3 (1).png"], r"v_2_3 \(1\).png is a duplicate"),
        (GRID_NAMES + [name.replace("png", "jpg") for name in GRID_NAMES], "--key"),
        (SEQUENCE_NAMES + ["i25.png"], "1x26, 2x13, .*5x5 with 1 extra view.*--grid"),
        (SEQUENCE_NAMES[:-1], "1 missing view.*--grid"),
        (SEQUENCE_NAMES[:9] + SEQUENCE_NAMES[10:], "missing.* 9$"),
        (SEQUENCE_NAMES + ["i99999999999999999999.png"], "i99999999999999999999.png: outside"),
        (SEQUENCE_NAMES[:5], "could be 1x5, 5x1; .*--grid"),
        (["IMG_0001.jpg"], "only view"),
        (["photo.jpg"], "no numbered images"),
    ],
)
def test_invalid_names_raise_specific_error(names, message):
    with pytest.raises(LFError, match=message):
        arrange_names(names)


def test_arbitrary_names_give_ordered_grid_or_lf_error():
    # Independent random names never form a grid, so each example perturbs a valid one.
    token_pattern = r"(v|view_|-|\.|_|²|\d{1,3}|\d{25})"
    random_names = st.from_regex(token_pattern + r"{1,5}\.(png|ppm)", fullmatch=True)
    outcomes = Counter()

    @given(
        prefix=st.from_regex(token_pattern + "{0,3}", fullmatch=True),
        grid=st.tuples(st.integers(2, 5), st.integers(2, 5)),
        removed_indices=st.sets(st.integers(0, 24), max_size=2),
        extra_names=st.lists(random_names, max_size=9, unique=True),
    )
    @settings(max_examples=300)
    def check_example(prefix, grid, removed_indices, extra_names):
        # The random names contain no "s", so they cannot join this series.
        views = flatten_rows(make_name_grid(prefix + "s_{u}_{v}.png", *grid))
        views = [name for index, name in enumerate(views) if index not in removed_indices]
        try:
            rows = arrange_names(views + extra_names)
        except LFError:
            outcomes["error"] += 1
            return
        actual = flatten_rows(rows)
        assert len(set(actual)) == len(actual)
        if set(actual) <= set(extra_names):
            return
        outcomes["grid"] += 1
        assert actual == views
        if len(views) == grid[0] * grid[1]:
            assert np.shape(rows) == grid

    check_example()
    assert min(outcomes["grid"], outcomes["error"]) >= 30, outcomes
