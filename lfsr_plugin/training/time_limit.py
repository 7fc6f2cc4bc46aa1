"""Choosing `total_iter` from the measured step rate, for `train:time_limit`."""

import time
from collections.abc import Callable

_MIN_MEASURED_FRACTION = 0.25


class TimeLimit:
    """Measures the step rate while the learning rate is constant.

    Args:
        deadline: Time on `clock` at which the last step should end.
        constant_fraction: Fraction of the run at the full learning rate (`hold`). The measurement
            ends there, or after a quarter of the time if that is later.
        clock: Returns the current time in seconds.
    """

    def __init__(
        self, deadline: float, constant_fraction: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._clock, self._deadline = clock, deadline
        self._measured_fraction = max(constant_fraction, _MIN_MEASURED_FRACTION)
        self._first_step_time: float | None = None
        self._window_start = (0, 0.0)  # Step and time.

    def estimate_total_iter(self, step: int) -> int | None:
        """Return the last step that ends by the deadline, or None while still measuring.

        Call it after `step` has run. Only the second half of the measurement counts, because the
        first includes compilation and the filling of caches.
        """
        now = self._clock()
        if self._first_step_time is None:
            self._first_step_time, self._window_start = now, (step, now)
            return None
        duration = self._measured_fraction * (self._deadline - self._first_step_time)
        elapsed = now - self._first_step_time
        if elapsed <= duration / 2:
            self._window_start = step, now
        if elapsed < duration:
            return None
        start_step, start_time = self._window_start
        steps_per_second = (step - start_step) / (now - start_time)
        return step + max(1, int(steps_per_second * (self._deadline - now)))
