"""Deferring SIGTERM and SIGINT, so that training can save its state before it exits."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from lfsr_plugin.data.loader import STOP_SIGNALS


class _Interrupted(BaseException):
    """Raised by the signal handler to exit `StopSignalHandler.allow_interruption`."""


class StopSignalHandler:
    """Records a stop signal for the training loop to poll. A second SIGINT is not deferred.

    Attributes:
        signal_number: The last signal received, or 0.
    """

    def __init__(self) -> None:
        self.signal_number = 0
        self._is_interruptible = False

    def _handle_signal(self, signal_number: int, frame: FrameType | None) -> None:
        is_second_sigint = self.signal_number == signal_number == signal.SIGINT
        self.signal_number = signal_number
        if self._is_interruptible:
            self._is_interruptible = False
            raise _Interrupted
        if is_second_sigint:
            raise KeyboardInterrupt

    @contextmanager
    def install(self) -> Iterator[None]:
        """Handle the stop signals within the context, then restore the previous handlers."""
        previous_handlers = [signal.signal(number, self._handle_signal) for number in STOP_SIGNALS]
        try:
            yield
        finally:
            for number, handler in zip(STOP_SIGNALS, previous_handlers, strict=True):
                signal.signal(number, handler)

    @contextmanager
    def allow_interruption(self) -> Iterator[None]:
        """Exit the context as soon as a signal arrives. Its body must change no training state."""
        try:
            self._is_interruptible = True
            yield
            self._is_interruptible = False
        except _Interrupted:
            pass
        finally:
            self._is_interruptible = False
