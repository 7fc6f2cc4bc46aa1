"""The package's exception type, and how errors are shown on the command line."""

import difflib
import io
import re
import signal
import sys
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from types import TracebackType

_OUT_OF_MEMORY_PATTERN = re.compile(
    "out ?of ?memory|allocate memory|insufficient memory|bad_alloc"
    "|could not (create|execute) a primitive'",
    re.IGNORECASE,
)


class LFError(ValueError):
    """An invalid input, option or environment. Each argument is one line of the message."""

    def __str__(self) -> str:
        return "\n".join(map(str, self.args))


def suggest_name(name: object, choices: Iterable[str]) -> str:
    """Return a hint for an unknown `name`: the closest of `choices`, or all if none is close."""
    names = sorted(choices)
    matches = difflib.get_close_matches(str(name), names, n=1)
    return f"did you mean '{matches[0]}'?" if matches else f"choose from: {', '.join(names)}"


def format_list(items: Iterable[str], count: int | None = None, limit: int = 5) -> str:
    """Join the first `limit` of `items` with commas, and append the number of omitted items.

    Args:
        items: The strings to list.
        count: The total number of items. If it is given, `items` is consumed only up to `limit`.
        limit: The maximum number of items to show.
    """
    if count is None:
        items = list(items)
        count = len(items)
    return ", ".join(islice(items, limit)) + (f" and {count - limit} more" if count > limit else "")


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` reports a failed allocation.

    PyTorch, oneDNN and OpenCV mostly raise `RuntimeError`, each with a different message.
    """
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY_PATTERN.search(repr(error)))


def format_error(error: BaseException) -> str | None:
    """Return the command-line message for `error`, or None if it is a bug and needs a traceback."""
    if isinstance(error, LFError | OSError):
        return textwrap.indent(str(error), "error: ")
    return "error: out of memory" if is_out_of_memory(error) else None


def print_uncaught_error(
    error_type: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    """Print `error` as `handle_cli_errors` does. This is a `sys.excepthook`."""
    if (message := format_error(error)) is None:
        sys.__excepthook__(error_type, error, traceback)
    else:
        print(message, file=sys.stderr)


@contextmanager
def handle_cli_errors() -> Iterator[None]:
    """Convert user errors, Ctrl-C, SIGTERM and SIGHUP into `SystemExit`, without a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # A path need not be valid Unicode.
    # Raising on a signal runs the context managers that remove partially written files.
    previous_handlers = {
        number: signal.signal(number, lambda signum, frame: sys.exit(128 + signum))
        for number in signal.Signals
        if number.name in ("SIGTERM", "SIGHUP")
        if signal.getsignal(number) != signal.SIG_IGN  # nohup ignores SIGHUP.
    }
    try:
        yield
    except Exception as error:
        if (message := format_error(error)) is None:
            raise
        raise SystemExit(message) from None
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
