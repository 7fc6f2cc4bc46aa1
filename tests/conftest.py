import os

import pytest
import torch
from hypothesis import settings

from lfsr_plugin.data.prepare import list_rendered_entries, write_stores

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# One thread per process, because `make test` runs two pytest-xdist workers on two cores.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _fixed_seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def stores(tmp_path_factory):
    """The paths of a training and a test store of small rendered scenes."""
    entries = list_rendered_entries(15, size=48)
    return tuple(write_stores(entries, tmp_path_factory.mktemp("datasets")))


@pytest.fixture
def restore_registries():
    """Remove the classes and degradations that the test has registered."""
    from basicsr.utils import registry

    import lfsr_plugin.integration.registry  # noqa: F401
    from lfsr_plugin.degradations.registry import DEGRADATIONS

    maps = [r._obj_map for r in vars(registry).values() if isinstance(r, registry.Registry)]
    backups = [(entries, dict(entries)) for entries in (DEGRADATIONS, *maps)]
    yield
    for entries, backup in backups:
        entries.clear()
        entries.update(backup)


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: requires a CUDA device, and is skipped without one")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("requires a CUDA device")
