"""Extracting the examples of the documentation, so that tests run them as written."""

import re

from tests.helpers.environment import REPOSITORY_ROOT


def write_example_file(directory, file_name):
    """Write the code block of docs/extending.md that starts with `# <file_name>`."""
    text = (REPOSITORY_ROOT / "docs/extending.md").read_text()
    (code,) = re.findall(rf"```\w+\n(# {re.escape(file_name)}\n.*?)```", text, re.DOTALL)
    path = directory / file_name
    path.write_text(code)
    return path
