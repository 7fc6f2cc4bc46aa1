"""Falling back to bundled weights when a bundled option file names a run that does not exist."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lfsr_plugin.weights import CATALOG

_FALLBACKS_BY_PATH = {
    f"experiments/{weights.fallback_for}/models/net_g_latest.pth": weights
    for weights in CATALOG.values()
    if weights.fallback_for
}


def apply_fallback_weights(opt: dict[str, Any], overrides: Sequence[str], root: Path) -> str | None:
    """Point `path:pretrain_network_g` at bundled weights if the run that it names is absent.

    There is no fallback for a path from the command line, or if a run with a similar name exists
    (unfinished, or `*_fast`), since the user could mistake the scores for that run's.

    Args:
        opt: The run's options, modified in place.
        overrides: The `--force_yml` entries.
        root: Searched for `experiments/`, as is the working directory.

    Returns:
        A warning for the log if the fallback was applied, otherwise None.
    """
    requested_path = opt["path"].get("pretrain_network_g")
    weights = _FALLBACKS_BY_PATH.get(requested_path)
    if not weights or any("pretrain_network_g" in override for override in overrides):
        return None
    run_pattern = f"experiments/*{weights.fallback_for}*"
    if any(Path().glob(run_pattern)) or any(root.glob(run_pattern)):
        return None
    opt["path"]["pretrain_network_g"] = weights.name
    return f"{requested_path} does not exist; using the bundled weights {weights.name}."
