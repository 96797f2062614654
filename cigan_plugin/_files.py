"""Atomic replacement of files."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex


@contextmanager
def replace_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same directory and suffix, and then rename it to `path`.

    After an error, a full disk or Ctrl-C, `path` is unchanged.
    """
    target = Path(path).resolve()
    temporary = target.with_name(f".cigan-{token_hex(8)}{Path(path).suffix}")
    try:
        if target.exists():
            # A rename would also replace a read-only file, or a device.
            if not target.is_file():
                yield Path(path)
                return
            target.open("ab").close()
            temporary.touch()
            shutil.copymode(target, temporary)
        yield temporary
        with temporary.open("ab") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        temporary.unlink(missing_ok=True)
