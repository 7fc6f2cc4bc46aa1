"""Permutations of the views, under the names that `estimate_view_order` gives them."""


def to_snake_order(lf):
    """Return a copy of `lf` in which every second row of views is reversed."""
    lf = lf.copy()
    lf[1::2] = lf[1::2, ::-1]
    return lf


VIEW_ORDERS = {
    "in order": lambda lf: lf,
    "opposite parallax signs": lambda lf: lf[:, ::-1],
    "swapped axes": lambda lf: lf.swapaxes(0, 1),
    "snake order": to_snake_order,
    "snake order, swapped axes": lambda lf: to_snake_order(lf.swapaxes(0, 1)),
    "rows and columns miscounted, swapped axes": lambda lf: lf.swapaxes(0, 1).reshape(lf.shape),
}
