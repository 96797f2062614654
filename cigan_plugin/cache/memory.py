"""An in-memory LRU store with a limit in bytes."""

from collections import Counter, OrderedDict
from collections.abc import Hashable
from threading import Lock
from typing import Any
from weakref import WeakSet

from cigan_plugin._threads import register_at_fork

_DEFAULT_MAX_BYTES = 2**30
# The size of a key, a dictionary slot and an array header.
_ENTRY_OVERHEAD_BYTES = 400


class MemoryStore:
    """Evicts the least recently used entry, and every cheap entry before any expensive one."""

    def __init__(self, max_bytes: int = _DEFAULT_MAX_BYTES):
        self.max_bytes = max_bytes
        self.bytes = 0
        self.counts: Counter[str] = Counter()
        self._cheap: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._expensive: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._lock = Lock()
        _STORES.add(self)

    def get(self, key: Hashable, *, expensive: bool) -> Any:
        """Return the value, or None if `key` is absent."""
        entries = self._expensive if expensive else self._cheap
        with self._lock:
            if key not in entries:
                return None
            entries.move_to_end(key)
            return entries[key][0]

    def put(self, key: Hashable, value: Any, n_bytes: int, *, expensive: bool) -> None:
        entries = self._expensive if expensive else self._cheap
        n_bytes += _ENTRY_OVERHEAD_BYTES
        with self._lock:
            if key not in entries and n_bytes <= self.max_bytes:
                entries[key] = value, n_bytes
                self.bytes += n_bytes
                self._evict()

    def resize(self, max_bytes: int) -> None:
        with self._lock:
            self.max_bytes = max_bytes
            self._evict()

    def clear(self) -> None:
        with self._lock:
            self._cheap.clear()
            self._expensive.clear()
            self.counts.clear()
            self.bytes = 0

    def _evict(self) -> None:
        while self.bytes > self.max_bytes:
            _, (_, n_bytes) = (self._cheap or self._expensive).popitem(last=False)
            self.bytes -= n_bytes


def _reset_locks() -> None:
    """Replace the locks after a fork, since the threads that hold them are not in the child."""
    for store in _STORES:
        store._lock = Lock()


_STORES: WeakSet[MemoryStore] = WeakSet()
register_at_fork(after_in_child=_reset_locks)
