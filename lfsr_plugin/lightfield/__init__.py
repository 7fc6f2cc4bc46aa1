"""Array and tensor operations on light fields.

`color`, `grid` and `validation` import without PyTorch.
"""
