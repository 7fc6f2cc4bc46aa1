"""Inference of a light field's layout from file names, array shapes and pixels."""
