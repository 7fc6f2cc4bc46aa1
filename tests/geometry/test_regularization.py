import numpy as np
import torch

from lfsr_plugin.geometry.regularization import (
    aggregate_costs,
    compute_edge_weights,
    solve_smooth_update,
)


def test_edge_weight_is_lowest_at_steepest_step():
    guide = torch.tensor([0, 0, 0, 0.2, 0.8, 1, 1, 1, 1]).expand(1, 5, 9)
    vertical, horizontal = compute_edge_weights(guide)
    assert (vertical.shape, horizontal.shape) == ((4, 9), (5, 8))
    assert horizontal.argmin(1).eq(3).all()
    assert horizontal[:, 3].max() < 0.1 * vertical.min()


def test_textureless_regions_are_filled_up_to_color_edge():
    guide, costs = torch.zeros(1, 12, 20), torch.zeros(6, 12, 20)
    guide[..., 6:] = 1
    costs[:, :6, :2] = costs[:, 6:, -2:] = 1
    costs[1, :6, :2] = costs[4, 6:, -2:] = 0
    actual = aggregate_costs(costs, compute_edge_weights(guide), iteration_count=2).argmin(0)
    assert torch.equal(actual, 1 + 3 * guide[0].long())


def test_smooth_update_matches_dense_solution():
    generator = torch.Generator().manual_seed(0)
    values, gradient, curvature = torch.rand(3, 4, 5, generator=generator, dtype=torch.float64)
    weights = [torch.rand(n, generator=generator).double() for n in ((3, 5), (4, 4))]
    laplacian = np.zeros((20, 20))
    for axis, weight in enumerate(weights):
        differences = np.diff(np.eye(20).reshape(4, 5, 20), axis=axis).reshape(-1, 20)
        laplacian += differences.T @ np.diag(weight.ravel()) @ differences
    expected = np.linalg.solve(
        laplacian + np.diag(curvature.ravel()),
        -gradient.numpy().ravel() - laplacian @ values.numpy().ravel(),
    )
    actual = solve_smooth_update(values, gradient, curvature, tuple(weights))
    np.testing.assert_allclose(actual.ravel(), expected, atol=1e-6)
