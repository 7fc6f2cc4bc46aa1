"""Reading option files and `--force_yml` overrides as data, without evaluating code."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from lfsr_plugin.errors import LFError

# A wheel contains a copy of the repository's `options/` directory.
BUNDLED_OPTIONS_DIRECTORY = Path(__file__).parents[1] / "options"
if not BUNDLED_OPTIONS_DIRECTORY.is_dir():
    BUNDLED_OPTIONS_DIRECTORY = Path(__file__).parents[2] / "options"
_MAX_FILE_BYTES = 1 << 20


class _OptionLoader(yaml.SafeLoader):
    """A safe loader that rejects duplicate keys."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        key_counts = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        for key, _ in reversed(node.value):
            if isinstance(key, yaml.ScalarNode) and key_counts[key.value] > 1:
                raise yaml.MarkedYAMLError(
                    problem=f"duplicate key '{key.value}'", problem_mark=key.start_mark
                )
        return super().construct_mapping(node, deep)


# YAML 1.1 parses 2e-4 as a string and 0100 as octal.
_OptionLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"),
    list("-+.0123456789"),
)
_OptionLoader.add_constructor("tag:yaml.org,2002:int", lambda loader, node: int(str(node.value)))


def find_option_file(name: str) -> Path:
    """Return the file at `name`, or else the bundled file for `<stem>` or `options/<stem>.yml`."""
    path, directory = Path(name).expanduser(), BUNDLED_OPTIONS_DIRECTORY
    bundled_path = directory / path.with_suffix(".yml").name if path.name else directory
    if not path.is_file() and path.parent in (Path(), Path("options")) and bundled_path.is_file():
        return bundled_path
    if not path.is_file():
        raise LFError(f"option file not found: {name}; the bundled ones are in {directory}")
    if (size := path.stat().st_size) > _MAX_FILE_BYTES:
        raise LFError(f"{name} is too large for an option file: {size} > {_MAX_FILE_BYTES} bytes")
    return path


def _parse_yaml(text: bytes | str, source: str) -> Any:
    try:
        return yaml.load(text, _OptionLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        bad_space = re.search(rb"\t|\xc2\xa0", text if isinstance(text, bytes) else text.encode())
        hint = "; YAML requires spaces, not tabs or no-break spaces" if bad_space else ""
        raise LFError(f"{source}{line}: {error.problem}{hint}") from error
    except yaml.reader.ReaderError as error:
        raise LFError(
            f"{source} is not valid UTF-8 text at position {error.position}; save it as UTF-8"
        ) from error
    except (ValueError, RecursionError) as error:
        raise LFError(f"{source}: {error}") from error


def read_model_type(name: str) -> Any:
    """Return an option file's `model_type`, ignoring YAML tags, or None if it is unreadable."""
    try:
        return yaml.load(find_option_file(name).read_bytes(), yaml.BaseLoader)["model_type"]
    except (LFError, yaml.YAMLError, KeyError, TypeError):
        return None


def _apply_override(options: dict[str, Any], override: str) -> None:
    key_path, separator, text = (part.strip() for part in override.partition("="))
    if not separator:
        raise LFError(f"--force_yml expects key:key=value, got '{override}'")
    *parent_keys, leaf_key = (key.strip() for key in key_path.split(":"))
    for key in parent_keys:
        if options.get(key) is None:
            options[key] = {}
        options = options[key]
        if not isinstance(options, dict):
            raise LFError(f"--force_yml {override}: {key} must be a mapping, got {options!r}")
    # Other values, such as paths, stay strings: YAML would interpret their colons and hashes.
    is_yaml = re.match(r"""[\[{!'"]""", text) or re.fullmatch(r"~|[-+]?[\w.]*[-+]?\w+", text)
    if text.lower() in ("none", ""):
        options[leaf_key] = None
    else:
        options[leaf_key] = _parse_yaml(text, f"--force_yml {key_path}") if is_yaml else text


def read_option_file(name: str, overrides: Iterable[str] = ()) -> dict[str, Any]:
    """Read an option file, without validating its keys.

    Args:
        name: A path, or the name of a bundled option file.
        overrides: `--force_yml` entries, such as "train:total_iter=100".
    """
    options = _parse_yaml(find_option_file(name).read_bytes(), name)
    if not isinstance(options, dict):
        raise LFError(f"{name} must contain a YAML mapping, got {type(options).__name__}")
    # The JSON round trip copies the dictionaries that YAML anchors share between sections.
    try:
        options = json.loads(json.dumps(options, default=str))
    except (ValueError, TypeError) as error:
        raise LFError(f"{name}: {error}") from error
    for override in overrides:
        _apply_override(options, override)
    return options
