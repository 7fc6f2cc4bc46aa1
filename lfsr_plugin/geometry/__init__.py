"""Estimation from pixels: view order, alignment, disparity and refocusing.

`alignment` and the modules that it imports do not import PyTorch.
"""
