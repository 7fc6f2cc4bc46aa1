"""Saving and loading checkpoints, including those of BasicSR and BasicLFSR."""
