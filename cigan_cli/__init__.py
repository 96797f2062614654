"""The ``cigan`` command.

It is a separate package because importing ``cigan_plugin`` takes seconds. Help and usage errors
are therefore immediate, and Ctrl-C during that import is caught.
"""

import os
import sys
import warnings
from collections.abc import Sequence
from io import TextIOWrapper

from cigan_cli.arguments import build_parser
from cigan_cli.messages import print_message

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv`, by default ``sys.argv[1:]``, and return its exit status."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_message("warning", str(message))
            try:
                arguments = build_parser().parse_args(argv)
                from cigan_cli.commands import run_command

                run_command(arguments)
            finally:
                sys.stdout.flush()
    except KeyboardInterrupt:
        print_message("stopped", "interrupted.")
        return 130
    except BrokenPipeError:
        # Python flushes once more on exit, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
        print_message("error", message)
    except MemoryError:
        print_message("error", "Out of memory. Use fewer rows, columns or --jobs.")
    except (ValueError, TypeError, ImportError) as error:
        print_message("error", str(error))
    else:
        return 0
    return 1
