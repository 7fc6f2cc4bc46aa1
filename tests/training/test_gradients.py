"""Loss scaling, against PyTorch's `GradScaler`."""

import torch

from lfsr_plugin.training import gradients


def test_loss_scale_matches_grad_scaler_and_loads_its_state(monkeypatch):
    monkeypatch.setattr(gradients, "_GROWTH_INTERVAL", 2)
    param, reference_param = (torch.ones(1, requires_grad=True) for _ in range(2))
    buffer = gradients.GradientBuffer([param], use_loss_scaling=True)
    scaler = torch.GradScaler("cpu", 8, growth_interval=2)
    buffer.load_state_dict(scaler.state_dict())
    optimizer = torch.optim.SGD([reference_param], lr=0)
    for factor in (1, 2, 3, torch.inf, 4, torch.nan, 5, 6, 7):
        buffer.zero_grad()
        buffer.backward(param.sum() * factor)
        if buffer.unscale_and_clip(max_norm=None):
            assert param.grad == factor
        optimizer.zero_grad()
        scaler.scale(reference_param.sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
        assert buffer.state_dict().items() <= scaler.state_dict().items()
