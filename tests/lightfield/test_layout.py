import numpy as np

from lfsr_plugin.lightfield.layout import to_array, to_tensor
from tests.helpers.light_fields import make_random_array


def test_tensor_round_trip_with_negative_stride():
    lf = make_random_array(2, 1, 4, 5, 1, dtype="f4")[:, ::-1]
    np.testing.assert_array_equal(to_array(to_tensor(lf)), lf)
