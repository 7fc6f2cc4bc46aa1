"""Compiling the LaTeX table of a report."""

import shutil
import subprocess

import pytest

requires_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="requires pdflatex")


def assert_latex_compiles(table_path, build_directory):
    """Assert that pdflatex compiles a document whose body is the file at `table_path`."""
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    document = rf"{preamble}\begin{{document}}{table_path.read_text()}\end{{document}}"
    (build_directory / "document.tex").write_text(document)
    command = ["pdflatex", "-halt-on-error", "document.tex"]
    process = subprocess.run(
        command, cwd=build_directory, capture_output=True, text=True, errors="replace"
    )
    assert process.returncode == 0, process.stdout
