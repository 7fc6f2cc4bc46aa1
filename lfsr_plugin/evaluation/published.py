"""Published scores on the five benchmark sets, reported only for data that matches those sets."""

import csv
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

CITATIONS = {
    "BasicLFSR": "the README of BasicLFSR (github.com/ZhengyuLiang24/BasicLFSR, commit 4ea7467)",
    "SAMSSR": (
        "Table 2 of Gao, Lin, Chang and Zhang, Spatial-Angular Multi-Scale Mechanism for Light "
        "Field Spatial Super-Resolution (CVPR Workshops 2023)"
    ),
}
# From Table 1 of the LF-InterNet paper.
_TEST_SCENE_COUNTS = {"EPFL": 10, "HCInew": 4, "HCIold": 2, "INRIA": 5, "STFgantry": 2}
_BENCHMARK_NAMES = {name.lower(): name for name in _TEST_SCENE_COUNTS} | {
    "inrialytro": "INRIA",
    "stanfordgantry": "STFgantry",
}
_BICUBIC_TOLERANCE_DB = 0.5  # The sources do not specify the kernel of their bicubic upsampling.


@dataclass
class PublishedRow:
    """One row of a published table. The field names are keys of `scores.json`.

    Numbers are strings, to preserve the precision of the source.

    Attributes:
        method: The name of the method.
        parameters: The parameter count in millions; empty if the method has none.
        source: A key of `CITATIONS`.
        scores: (PSNR, benchmark SSIM) for each set, by its name in the user's data.
    """

    method: str
    parameters: str
    source: str
    scores: dict[str, tuple[str, str]]


@dataclass
class PublishedScores:
    """The published rows of a comparison. The field names are keys of `scores.json`.

    Attributes:
        rows: The rows that are comparable with the measured ones.
        left_out: The reasons why all rows, or the scores of a set, are omitted.
    """

    rows: list[PublishedRow] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


def _describe_mismatch(
    benchmark: str, scene_psnrs: Sequence[float], bicubic_row: Mapping[str, str]
) -> str | None:
    expected_count = _TEST_SCENE_COUNTS[benchmark]
    if (count := len(scene_psnrs)) != expected_count:
        return f"has {count} scene{'s' * (count > 1)}, and {benchmark} has {expected_count}"
    actual, expected = fmean(scene_psnrs), float(bicubic_row[benchmark].split("/")[0])
    if not abs(actual - expected) <= _BICUBIC_TOLERANCE_DB:
        return (
            f"has a bicubic PSNR of {actual:.2f} dB, and the benchmark's {benchmark} {expected:.2f}"
        )
    return None


def load_published_scores(
    scale: int, bicubic_psnrs: Mapping[str, Sequence[float]]
) -> PublishedScores:
    """Load the published scores of the sets that match a benchmark set.

    Args:
        scale: The upscaling factor.
        bicubic_psnrs: For each set name, the PSNR of bicubic upsampling on each scene. A set
            matches if its name, scene count and mean PSNR are those of a benchmark set.
    """
    lines = Path(__file__).with_suffix(".csv").read_text("utf-8").splitlines()
    rows = {row["method"]: row for row in csv.DictReader(lines) if row["scale"] == str(scale)}
    if not rows:
        return PublishedScores(left_out=[f"there are none for x{scale}"])
    published, benchmarks = PublishedScores(), {}
    for name, scene_psnrs in bicubic_psnrs.items():
        benchmark = _BENCHMARK_NAMES.get(re.sub(r"[\W_]", "", name.rsplit("/")[-1].lower()))
        if not benchmark:
            published.left_out.append(
                f"the set {name} is not one of {', '.join(_TEST_SCENE_COUNTS)}"
            )
        elif mismatch := _describe_mismatch(benchmark, scene_psnrs, rows["Bicubic"]):
            published.left_out.append(f"the set {name} {mismatch}")
        else:
            benchmarks[name] = benchmark
    for method, row in rows.items() if benchmarks else ():
        scores = {name: row[column].partition("/")[::2] for name, column in benchmarks.items()}
        published.rows.append(PublishedRow(method, row["parameters"], row["source"], scores))
    return published
