import pytest

from lfsr_plugin.errors import LFError, handle_cli_errors, print_uncaught_error


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (LFError("first", "second"), "error: first\nerror: second"),
        (OSError("disk full"), "error: disk full"),
        (RuntimeError("CUDA out of memory"), "error: out of memory"),
    ],
)
def test_cli_and_excepthook_report_the_same_message(error, expected, capsys):
    with pytest.raises(SystemExit) as exit_info, handle_cli_errors():
        raise error
    assert exit_info.value.code == expected
    print_uncaught_error(type(error), error, None)
    assert capsys.readouterr().err == f"{expected}\n"


def test_unexpected_error_is_not_suppressed(capsys):
    error = KeyError("bug")
    with pytest.raises(KeyError), handle_cli_errors():
        raise error
    print_uncaught_error(KeyError, error, error.__traceback__)
    assert "Traceback" in capsys.readouterr().err
