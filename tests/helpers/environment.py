"""Repository paths, and markers for tests that need optional data or hardware."""

from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parents[2]
SHARED_DIRECTORY = REPOSITORY_ROOT.parent / "shared"

requires_shared_data = pytest.mark.skipif(
    not SHARED_DIRECTORY.is_dir(), reason="requires the ../shared directory"
)
requires_gpu = pytest.mark.gpu
