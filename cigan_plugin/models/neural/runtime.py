"""Device selection, and isolation from the caller's torch settings."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from threading import Lock

import torch

from cigan_plugin._options import format_option
from cigan_plugin._threads import RestoreCallback, SharedLimit, register_at_fork

# torch rebuilds a thread pool under its own mutex, which must be unlocked in a forked child.
_pool_lock = Lock()
register_at_fork(
    before=_pool_lock.acquire, after_in_parent=_pool_lock.release, after_in_child=_pool_lock.release
)


def parse_device(device: str) -> torch.device:
    """Parse the name of a device, which need not exist on this machine."""
    with suppress(RuntimeError, TypeError):
        if (parsed := torch.device(device)).type in ("cpu", "cuda"):
            return parsed
    raise ValueError(f'device cannot be {device!r}. Use "cpu", "cuda" or "cuda:1" and so on.')


def require_device(device: str) -> torch.device:
    """Parse the name of a device, and raise ValueError if this machine does not have it."""
    parsed = parse_device(device)
    if parsed.type == "cuda" and (parsed.index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"device {device!r} is not available: torch {torch.__version__} detects "
            f"{torch.cuda.device_count()} CUDA device(s). Use {format_option('device', 'cpu')}."
        )
    return parsed


def _set_thread_count(count: int) -> None:
    with _pool_lock:
        torch.set_num_threads(count)


def _override_cpu_settings() -> RestoreCallback:
    stack = ExitStack()
    # torch starts each new thread with the count that was set last, in any thread.
    stack.callback(_set_thread_count, torch.get_num_threads())
    # On a CPU, `set_float32_matmul_precision` takes effect only through oneDNN.
    stack.callback(setattr, torch.backends.mkldnn, "enabled", torch.backends.mkldnn.enabled)
    torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
    return stack.close


def _disable_tf32() -> RestoreCallback:
    matmul = torch.backends.cuda.matmul
    if not hasattr(matmul, "fp32_precision"):  # torch < 2.9
        precision = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("highest")
        return partial(torch.set_float32_matmul_precision, precision)
    # The getter also returns an inherited value, which only "none" restores.
    precision, matmul.fp32_precision = matmul.fp32_precision, "none"
    precision = "none" if matmul.fp32_precision == precision else precision
    matmul.fp32_precision = "ieee"
    return partial(setattr, matmul, "fp32_precision", precision)


_cpu_settings, _cuda_settings = SharedLimit(_override_cpu_settings), SharedLimit(_disable_tf32)


@contextmanager
def isolate_torch_settings(device: str) -> Iterator[None]:
    """Compute on one thread in IEEE single precision, regardless of the caller's settings."""
    device_type = require_device(device).type
    no_tf32 = _cuda_settings if device_type == "cuda" else nullcontext()
    with _cpu_settings, no_tf32, torch.autocast(device_type, enabled=False), torch.inference_mode():
        thread_count = torch.get_num_threads()
        _set_thread_count(1)
        try:
            yield
        finally:
            _set_thread_count(thread_count)
