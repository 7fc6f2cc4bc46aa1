"""Validation of options, with one-line errors that name the key and suggest the correct one.

A `prefix` is the path to a level of the option file as `--force_yml` spells it, such as "train:".
"""

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
    create_model,
)

from lfsr_plugin.errors import LFError, suggest_name

# The exceptions that constructors raise for invalid arguments.
_CONSTRUCTOR_ERRORS = (
    TypeError,
    ValueError,
    AssertionError,
    LookupError,
    ArithmeticError,
    NotImplementedError,
)


def _reject_unknown_keys(options: Mapping[str, Any], known: Mapping[str, Any], prefix: str) -> None:
    for key in options:
        if key not in known:
            raise LFError(f"unknown option {prefix}{key}; {suggest_name(key, known)}")


def _convert_validation_error(error: ValidationError, prefix: str, value: Any) -> LFError:
    details, keys = error.errors()[0], []
    is_missing = details["type"] == "missing"
    # After the user's keys, pydantic's error location continues with type names.
    for part in details["loc"]:
        if not isinstance(value, Mapping) or (part not in value and not is_missing):
            break
        keys.append(str(part))
        value = value.get(part)
    key = ":".join(filter(None, [prefix.rstrip(":"), *keys]))
    if is_missing:
        return LFError(f"option {key} is missing")
    reason = details["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return LFError(f"option {key} cannot be {details['input']!r}: {reason}")


class BaseOptions(BaseModel):
    """Base class for the schema of one level of an option file. Field names are option keys."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, protected_namespaces=())

    @classmethod
    def parse(cls, options: Mapping[str, Any], prefix: str = "") -> Self:
        """Validate `options`, raising `LFError` for the first unknown, missing or invalid key."""
        if not isinstance(options, Mapping):
            raise LFError(f"option {prefix.rstrip(':')} must be a mapping, got {options!r}")
        _reject_unknown_keys(options, cls.model_fields, prefix)
        try:
            return cls.model_validate(options)
        except ValidationError as error:
            raise _convert_validation_error(error, prefix, options) from error

    @classmethod
    def parse_known(cls, options: Mapping[str, Any], prefix: str = "") -> Self:
        """Validate the keys of this schema in `options`, and ignore all others."""
        return cls.parse({k: v for k, v in options.items() if k in cls.model_fields}, prefix)

    @classmethod
    def extend_schema(cls, keys: Iterable[str]) -> type[Self]:
        """Return a schema that also accepts `keys`, with any value and a default of None."""
        fields: dict[str, Any] = {key: (Any, None) for key in keys if key not in cls.model_fields}
        return create_model(cls.__name__, __base__=cls, **fields) if fields else cls


def get_registry_entries(registry: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Return the entries of one of BasicSR's registries, by every name that its `get` accepts."""
    entries = dict(iter(registry))
    return {name.removesuffix("_basicsr"): entry for name, entry in entries.items()} | entries


def resolve_type(registry: Mapping[str, Any], options: Mapping[str, Any], prefix: str) -> Any:
    """Return the entry of `registry` that `options["type"]` names."""
    name = str(options.get("type"))
    if name not in registry:
        raise LFError(f"option {prefix}type cannot be '{name}'; {suggest_name(name, registry)}")
    return registry[name]


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature of `function`, with undefined annotations as forward references.

    Since Python 3.14, `inspect.signature` evaluates deferred annotations, and by default raises
    `NameError` for a name that is imported only under `TYPE_CHECKING`.
    """
    if sys.version_info < (3, 14):
        return inspect.signature(function)
    from annotationlib import Format

    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def _parse_numbers(value: Any) -> Any:
    """Convert numeric strings to numbers, for parameters without a usable annotation."""
    if isinstance(value, list):
        return [_parse_numbers(item) for item in value]
    for number_type in (int, float) if isinstance(value, str) else ():
        with suppress(ValueError):
            return number_type(value)
    return value


def _convert_to_annotated_type(value: Any, parameter: inspect.Parameter, prefix: str) -> Any:
    # Checkpoints record defaults too, and one may violate its annotation: `channels: int = None`.
    if type(value) is type(parameter.default) and value == parameter.default:
        return value
    if parameter.annotation is parameter.empty:
        return _parse_numbers(value)
    try:
        adapter = TypeAdapter(parameter.annotation, config=ConfigDict(arbitrary_types_allowed=True))
        return adapter.validate_python(value)
    except ValidationError as error:
        raise _convert_validation_error(error, prefix + parameter.name, value) from error
    # The annotation cannot be resolved outside its own module.
    except (PydanticUserError, NameError):
        return _parse_numbers(value)


def validate_arguments(
    function: Callable[..., Any],
    options: Mapping[str, Any],
    prefix: str,
    *,
    check_types: bool = False,
) -> dict[str, Any]:
    """Convert an option entry to keyword arguments for `function`.

    Args:
        function: The function or class whose signature defines the valid keys.
        options: The entry. Its `type` key is ignored.
        prefix: The entry's path in the option file, for error messages.
        check_types: Whether to convert each value to the annotated type of its parameter.
            Otherwise only numeric strings are converted.
    """
    parameters = get_signature(function).parameters
    arguments = {key: value for key, value in options.items() if key != "type"}
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
        _reject_unknown_keys(arguments, parameters, prefix)
    for key, value in arguments.items():
        if check_types and key in parameters:
            arguments[key] = _convert_to_annotated_type(value, parameters[key], prefix)
        else:
            arguments[key] = _parse_numbers(value)
    return arguments


def call_with_options(
    function: Callable[..., Any],
    options: Mapping[str, Any],
    prefix: str,
    *args: Any,
    check_types: bool = False,
) -> Any:
    """Call `function` with `args` and an option entry such as `{type: Adam, lr: 2e-4}`.

    The entry goes through `validate_arguments`. If `function` rejects it, `LFError` is raised.
    """
    arguments = validate_arguments(function, options, prefix, check_types=check_types)
    try:
        return function(*args, **arguments)
    except LFError:
        raise
    except _CONSTRUCTOR_ERRORS as error:
        raise LFError(f"option {prefix.rstrip(':')}: {error}") from error
