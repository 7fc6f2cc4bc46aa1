import pytest
import torch

from lfsr_plugin.inference.progress import iter_with_progress
from tests.helpers.networks import INTERNET_OPTIONS, build_random_network


def test_each_block_reports_progress_before_the_first_column():
    network, fractions = build_random_network(INTERNET_OPTIONS | {"num_block": 4}), []
    columns = network.iter_columns(torch.rand(1, 1, 3, 3, 5, 7))
    iterator = iter_with_progress(columns, 3, network, 1, fractions.append)
    next(iterator)
    assert fractions == pytest.approx([0.9 / 4] * 4)
    network(torch.rand(1, 1, 3, 3, 5, 7))  # The hooks must be gone.
    assert len(fractions) == 4
    assert len(list(iterator)) == 2 and sum(fractions) == pytest.approx(1)
