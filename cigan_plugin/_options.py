"""Validation of user options, and formatting of errors and warnings."""

import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from difflib import get_close_matches
from numbers import Integral, Real
from types import FrameType
from typing import Any

# Packages whose frames may lie between the caller and a warning.
_SKIPPED_PACKAGES = {"cigan_plugin", "causallearn", "contextlib", "functools", "joblib"}


def suggest_name(name: object, known: Iterable[object]) -> str:
    """Return a sentence that suggests the closest match in `known`, or else lists `known`."""
    name_by_text = {str(candidate).lower(): candidate for candidate in known}
    if matches := get_close_matches(str(name).lower(), name_by_text, n=1):
        return f"Did you mean {name_by_text[matches[0]]!r}?"
    names = list(map(repr, name_by_text.values()))
    return f"Choose from {', '.join(names[:20])}{', ...' if len(names) > 20 else '.'}"


def check_option_names(owner: str, given: Iterable[str], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            raise TypeError(f"{owner} has no option {name!r}. {suggest_name(name, known)}")


def check_choice(name: str, value: Any, choices: Sequence[Any]) -> None:
    if value not in choices:
        suggestion = suggest_name(value, choices)
        raise ValueError(f"{_format_subject(name)} cannot be {value!r}. {suggestion}")


def check_number(name: str, value: Any, low: float, high: float, *, integer: bool = False) -> None:
    number_type = Integral if integer else Real
    is_valid_type = type(value) is not bool and issubclass(type(value), number_type)
    if not is_valid_type or not low <= value <= high:
        expected = f"{'an integer' if integer else 'a number'} from {low} to {high}"
        error_type = ValueError if is_valid_type else TypeError
        raise error_type(f"{_format_subject(name)} must be {expected}; got {value!r}.")


def _format_keyword(name: str, value: object) -> str:
    if value is None:
        return f"`{name}`"
    return f'{name}="{value}"' if isinstance(value, str) else f"{name}={value!r}"


OPTION_FORMATTER: ContextVar[Callable[[str, object], str]] = ContextVar(
    "option_formatter", default=_format_keyword
)
"""The formatter of options in messages. The command line sets one that formats flags."""


def format_option(name: str, value: object = None) -> str:
    """Format an option, and optionally its value, in the syntax of the current interface."""
    return OPTION_FORMATTER.get()(name, value)


def _format_subject(name: str) -> str:
    """Format an option that starts a message: unquoted in Python, a flag on the command line."""
    is_flag = name.isidentifier() and OPTION_FORMATTER.get() is not _format_keyword
    return format_option(name) if is_flag else name


def format_names(columns: Iterable[Any]) -> str:
    return ", ".join(repr(column.name) for column in columns)


def warn(message: str) -> None:
    """Issue a UserWarning attributed to the first caller outside `_SKIPPED_PACKAGES`."""
    frame: FrameType = sys._getframe()
    stacklevel = 1
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in _SKIPPED_PACKAGES:
        frame, stacklevel = frame.f_back, stacklevel + 1
    warnings.warn(message, UserWarning, stacklevel=stacklevel)


def format_drop_hint() -> str:
    """Return " with --drop" on the command line, and "" in Python, where pandas drops columns."""
    return "" if OPTION_FORMATTER.get() is _format_keyword else f" with {format_option('drop')}"
