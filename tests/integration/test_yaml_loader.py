"""Parsing option files and `--force_yml` overrides."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lfsr_plugin import LFError
from lfsr_plugin.integration.yaml_loader import read_option_file


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_windows_encodings_and_line_endings_are_read(tmp_path, encoding):
    path = tmp_path / "a.yml"
    path.write_text("name: é\nlr: 2e-4  # comment\nb: !!float 5e3\n", encoding, newline="\r\n")
    assert read_option_file(str(path)) == {"name": "é", "lr": 2e-4, "b": 5000}


@given(st.floats(1e-9, 1e9), st.sampled_from(["{:.0e}", "{:E}", "{:f}", "{!r}"]))
def test_override_parses_any_float_notation(number, template):
    text = template.format(number)
    options = read_option_file("train_demo", [f"a:b={text}", f"c=[{text}]"])
    assert options["a"]["b"] == options["c"][0] == float(text)


@pytest.mark.parametrize("text", ["C:\\data\\a b.lmdb", "run #2/a=b", "__import__('os').getcwd()"])
def test_override_keeps_string_verbatim(text):
    assert read_option_file("options/train_demo.yml", [f"a={text}"])["a"] == text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", "line 3: duplicate key 'a'"),
        ("a:\n\tb: 1", "line 2"),
        ("", "must contain a YAML mapping"),
        ("a: !!python/name:os.getcwd", "tag"),
    ],
)
def test_invalid_yaml_raises(tmp_path, text, message):
    (tmp_path / "a.yml").write_text(text)
    with pytest.raises(LFError, match=message):
        read_option_file(str(tmp_path / "a.yml"))
