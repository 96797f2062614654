"""The decorator of all Numba kernels, and the disk cache of their machine code.

Numba's ``cache=True`` writes into the installed package, where pip does not remove the files. It
also raises when it cannot write, and misses a changed callee in another file. Its public settings
are process-wide, so each kernel gets its own cache object instead. That takes private API; if the
API changes, the cache misses and kernels compile in every process.
"""

import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.serialize import dumps
from platformdirs import user_cache_path

from cigan_plugin._files import replace_atomically
from cigan_plugin._threads import register_at_fork

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

_FASTMATH_FLAGS = ("arcp", "contract", "reassoc")
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
_CHECKSUM_SIZE = sha256().digest_size

# A fork waits for a running compilation. Otherwise the child would inherit a lock that no thread
# will release, and a half-updated compiler.
register_at_fork(
    before=global_compiler_lock.acquire,
    after_in_parent=global_compiler_lock.release,
    after_in_child=global_compiler_lock.release,
)


def compile_kernel(function: Kernel) -> Kernel:
    """Compile `function` with Numba on its first call, and cache the result on disk if possible.

    A kernel may call other kernels, `math` and NumPy. It releases the GIL, may reorder
    floating-point arithmetic, and divides by zero as NumPy does.
    """
    dispatcher = numba.njit(function, fastmath=set(_FASTMATH_FLAGS), **_OPTIONS)
    dispatcher._cache = _KernelCache(function)
    return cast(Kernel, dispatcher)


class _KernelCache(NullCache):
    """One checksummed file for each version and signature of a kernel. Any error is a miss."""

    def __init__(self, function: Callable[..., Any]):
        self._function = function

    def load_overload(self, signature: object, target_context: Any) -> Any:
        with suppress(Exception):
            target_context.refresh()
            content = self._get_path(signature, target_context).read_bytes()
            checksum, payload = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
            if checksum == sha256(payload).digest():
                return CompileResult._rebuild(target_context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: object, result: Any) -> None:
        with suppress(Exception):
            # Such code contains addresses that are valid in this process only.
            if result.library.has_dynamic_globals:
                return
            path = self._get_path(signature, result.target_context)
            path.parent.mkdir(parents=True, exist_ok=True)
            payload = dumps(result._reduce())
            with replace_atomically(path) as temporary_path:
                temporary_path.write_bytes(sha256(payload).digest() + payload)

    def _get_path(self, signature: object, target_context: Any) -> Path:
        versions = sys.version, numba.__version__, np.__version__
        target = target_context.codegen().magic_tuple()
        options = _FASTMATH_FLAGS, _OPTIONS, numba.config.BOUNDSCHECK
        code = list(_describe_function(self._function, set()))
        key = sha256(repr((versions, target, options, signature, code)).encode()).hexdigest()
        return _get_cache_directory() / f"{self._function.__name__}-{key[:32]}.nbc"


def _get_cache_directory() -> Path:
    if numba.config.CACHE_DIR:
        return Path(numba.config.CACHE_DIR, "cigan_plugin")
    # expanduser raises if there is no home directory, where platformdirs may leave a literal "~".
    return user_cache_path("cigan_plugin", appauthor=False).expanduser()


def _describe_function(function: Any, visited: set[object]) -> Iterator[object]:
    """Yield the bytecode of `function`, and all constants and kernels that Numba compiles in."""
    yield function.__module__, function.__qualname__
    if function in visited:
        return
    visited.add(function)
    names: list[str] = []
    codes = [function.__code__]
    for code in codes:
        codes += [value for value in code.co_consts if isinstance(value, CodeType)]
        literals = [value for value in code.co_consts if not isinstance(value, CodeType)]
        names += code.co_names
        yield code.co_code, code.co_names, code.co_varnames, literals

    values = [cell.cell_contents for cell in function.__closure__ or ()]
    values += [function.__defaults__, *map(function.__globals__.get, names)]
    modules = set()
    for value in values:
        if hasattr(value, "py_func"):
            yield from _describe_function(value.py_func, visited)
        elif isinstance(value, ModuleType):
            yield value.__name__
            if value not in modules:
                modules.add(value)
                values += map(vars(value).get, names)
        elif callable(value):
            yield getattr(value, "__name__", None)
        else:
            # The repr of an array is rounded and abbreviated.
            yield pickle.dumps(value)
