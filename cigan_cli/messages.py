"""Formatting of terminal messages."""

import shlex
import sys
import unicodedata

_FLAG_BY_OPTION = {"cache_path": "cache", "n_jobs": "jobs", "n_subsamples": "subsamples"}


def format_flag(option: str, value: object) -> str:
    """Format a library option, and optionally its value, as shell arguments."""
    name = _FLAG_BY_OPTION.get(option, option).replace("_", "-")
    if value is None or isinstance(value, bool):
        return f"--no-{name}" if value is False else f"--{name}"
    return shlex.join([f"--{name}", *map(str, value if isinstance(value, list) else [value])])


def escape_controls(text: object) -> str:
    """Escape line breaks and control codes, which a terminal would otherwise interpret."""
    return "".join(
        repr(character)[1:-1] if unicodedata.category(character) == "Cc" else character
        for character in str(text)
    )


def print_message(label: str, message: str) -> None:
    """Write one line to standard error."""
    print(f"cigan: {label}: {escape_controls(' '.join(message.splitlines()))}", file=sys.stderr)
