"""A store in one SQLite file that several processes can share.

Format 1: one table of (key, value, checksum). A value is the bytes of a little-endian float
array, so reading runs no code, and the checksum is the CRC-32 of key and value.
"""

import os
import sqlite3
import time
import weakref
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from threading import RLock

from cigan_plugin._options import format_option
from cigan_plugin._threads import register_at_fork

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"CIGN")
_LOCK_TIMEOUT_SECONDS = 60

# SQLite tracks locks per process, so a connection inherited through a fork, even if unused, makes
# the child assume locks that it does not hold. All are closed before a fork, and reopen on demand.
_CONNECTIONS: dict[object, sqlite3.Connection] = {}
_LOCK = RLock()


def _close_connection(handle: object) -> None:
    with _LOCK:
        if db := _CONNECTIONS.pop(handle, None):
            db.close()


def _prepare_fork() -> None:
    _LOCK.acquire()
    for handle in list(_CONNECTIONS):
        _close_connection(handle)


register_at_fork(before=_prepare_fork, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)


class DiskStore:
    """Every write is a transaction, so completed writes survive a killed process."""

    def __init__(self, path: str | os.PathLike[str]):
        self.path = Path(path).expanduser().absolute()
        self._handle = object()
        weakref.finalize(self, _close_connection, self._handle)
        with self._lock_and_translate_errors():
            self._connect(check_entries=True)

    def get(self, key: bytes) -> bytes | None:
        with self._lock_and_translate_errors():
            query = "SELECT value, checksum FROM entries WHERE key = ?"
            row = self._get_connection().execute(query, (key,)).fetchone()
        return None if row is None else self._verify_entry(key, *row)

    def put(self, entries: Mapping[bytes, bytes]) -> None:
        rows = [(key, value, zlib.crc32(key + value)) for key, value in entries.items()]
        with self._lock_and_translate_errors(), self._get_connection() as db:
            db.execute("BEGIN IMMEDIATE")
            db.executemany("INSERT OR IGNORE INTO entries VALUES (?, ?, ?)", rows)

    def _get_connection(self) -> sqlite3.Connection:
        return _CONNECTIONS.get(self._handle) or self._connect(check_entries=False)

    def _connect(self, *, check_entries: bool) -> sqlite3.Connection:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise self._make_error(f"cannot be created ({error.strerror})") from None
        self._check_header()
        db = _CONNECTIONS[self._handle] = sqlite3.connect(
            self.path, timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            self._initialize_or_check(db)
            if check_entries:
                self._check_entries(db)
            _enable_write_ahead_log(db)
        except BaseException:
            with self._prevent_checkpoint():
                _close_connection(self._handle)
            raise
        return db

    def _check_header(self) -> None:
        """Check the format read-only: a normal open locks a foreign file and replays its log."""
        # `_initialize_or_check` handles a file that is absent or is still being written.
        with suppress(sqlite3.DatabaseError):
            uri = f"{self.path.as_uri()}?mode=ro&immutable=1"
            with closing(sqlite3.connect(uri, uri=True)) as db:
                if _run_pragma(db, "page_count"):
                    self._check_format(db)

    @contextmanager
    def _prevent_checkpoint(self) -> Iterator[None]:
        """Hold a read-only connection, since closing the last writable one merges the log."""
        with ExitStack() as stack:
            with suppress(OSError, sqlite3.DatabaseError):
                if Path(f"{self.path}-wal").stat().st_size:
                    reader = sqlite3.connect(f"{self.path.as_uri()}?mode=ro", uri=True)
                    _run_pragma(stack.enter_context(closing(reader)), "user_version")
            yield

    def _initialize_or_check(self, db: sqlite3.Connection) -> None:
        """Create the schema in an empty file, and check the format."""
        with db:
            db.execute("BEGIN IMMEDIATE")
            if self.path.stat().st_size == 0:
                db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                db.execute("CREATE TABLE entries (key BLOB PRIMARY KEY, value, checksum)")
            self._check_format(db)

    def _check_format(self, db: sqlite3.Connection) -> None:
        if _run_pragma(db, "application_id") != _APPLICATION_ID:
            raise self._make_error("is not a cigan_plugin cache")
        if (version := _run_pragma(db, "user_version")) != FORMAT_VERSION:
            raise self._make_error(f"has format {version}, which needs a newer cigan_plugin")

    def _check_entries(self, db: sqlite3.Connection) -> None:
        """Verify every entry on opening, so that nothing is written to a damaged file."""
        if _run_pragma(db, "quick_check(1)") != "ok":
            raise self._make_error("is damaged")
        # Ordering by key reads the index as well as the table.
        query = "SELECT key, value, checksum FROM entries ORDER BY key"
        with closing(db.execute(query)) as rows:
            for row in rows:
                self._verify_entry(*row)

    def _verify_entry(self, key: object, value: object, checksum: object) -> bytes:
        if type(key) is bytes and type(value) is bytes and zlib.crc32(key + value) == checksum:
            return value
        raise self._make_error("is damaged (an entry fails its checksum)")

    @contextmanager
    def _lock_and_translate_errors(self) -> Iterator[None]:
        try:
            with _LOCK:
                yield
        except sqlite3.OperationalError as error:
            raise self._make_error(f"cannot be used ({error})") from None
        except sqlite3.DatabaseError as error:
            raise self._make_error(f"is damaged or not a cigan_plugin cache ({error})") from None

    def _make_error(self, problem: str) -> ValueError:
        return ValueError(
            f"{format_option('cache_path')} {str(self.path)!r} {problem}. The file is unchanged; "
            "choose another path."
        )


def _enable_write_ahead_log(db: sqlite3.Connection) -> None:
    # SQLite ignores the busy timeout for this statement.
    deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
    while True:
        try:
            _run_pragma(db, "journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    db.execute("PRAGMA synchronous = NORMAL")


def _run_pragma(db: sqlite3.Connection, statement: str) -> object:
    return db.execute(f"PRAGMA {statement}").fetchone()[0]
