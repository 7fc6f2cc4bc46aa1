import pytest

from lfsr_plugin.cli import data, evaluation, inference, training
from lfsr_plugin.weights import CATALOG
from tests.helpers.pipelines import run_cli

COMMAND_NAMES = [
    command.name
    for module in (inference, data, training, evaluation)
    for command in module.COMMANDS
]


@pytest.mark.parametrize("name", COMMAND_NAMES)
def test_command_prints_help(capsys, name):
    with pytest.raises(SystemExit, match="0"):
        run_cli(name, "--help")
    assert f"lfsr {name}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["demo", "--steps", 0], "--steps: expected a positive integer, got '0'"),
        (["compare", "--blur", 51], "--blur: expected a number from 0 to 50, got '51'"),
        (["compare", "--noise", "high"], "--noise: expected a number from 0 to 255, got 'high'"),
    ],
)
def test_invalid_number_error_names_flag_and_value(capsys, argv, message):
    with pytest.raises(SystemExit, match="2"):
        run_cli(*argv)
    assert message in capsys.readouterr().err


def test_weights_command_lists_catalog(capsys):
    run_cli("weights")
    _, *rows = capsys.readouterr().out.splitlines()
    assert [row.split()[0] for row in rows] == list(CATALOG)
