"""The BasicSR integration: `LFSRModel`, the launchers, and every patch to BasicSR."""
