"""The compile cache: its location, its invalidation, and unwritable or damaged storage."""

import errno
import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import cigan_plugin

IMPORTS = "from cigan_plugin._compilation import compile_kernel\n"
CALLEE = """
FACTOR = 2

@compile_kernel
def multiply(x):
    return FACTOR * x + 0
"""
CALLER = """
import callee
from callee import multiply

@compile_kernel
def increment(x):
    return {call}(x) + 1
"""


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def import_kernel(tmp_path, monkeypatch, cache_directory):
    """A function that imports a kernel anew, with its callee in another module."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def unload_modules():
        for name in "caller", "callee":
            sys.modules.pop(name, None)

    def import_kernel(callee=CALLEE, call="multiply"):
        unload_modules()
        (tmp_path / "callee.py").write_text(IMPORTS + callee)
        (tmp_path / "caller.py").write_text(IMPORTS + CALLER.format(call=call))
        importlib.invalidate_caches()
        return importlib.import_module("caller").increment

    yield import_kernel
    unload_modules()


def list_files(directory):
    return {path for path in directory.rglob("*") if path.is_file()}


def test_loads_each_signature_from_numba_cache_dir(import_kernel, cache_directory):
    for expected_hit_count in 0, 2:
        kernel = import_kernel()
        assert (kernel(1), kernel(0.25)) == (3, 1.5)
        assert kernel.stats.cache_hits.total() == expected_hit_count
    assert len(list_files(cache_directory)) == 4


@pytest.mark.parametrize("call", ["multiply", "callee.multiply"])
@pytest.mark.parametrize(
    ("old", "new", "expected"), [("= 2", "= 3", 31), ("+ 0", "+ 5", 26), ("* x", "- x", -7)]
)
def test_recompiles_when_a_callee_changes(import_kernel, call, old, new, expected):
    assert import_kernel(CALLEE, call)(10) == 21
    assert import_kernel(CALLEE.replace(old, new), call)(10) == expected


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: data[:-100], lambda data: data[:500] + bytes(100) + data[600:]],
    ids=["empty", "truncated", "overwritten"],
)
def test_replaces_a_damaged_cache_file(import_kernel, cache_directory, damage):
    import_kernel()(1)
    for path in list_files(cache_directory):
        path.write_bytes(damage(path.read_bytes()))
    for expected_hit_count in 0, 1:
        kernel = import_kernel()
        assert kernel(1) == 3
        assert kernel.stats.cache_hits.total() == expected_hit_count


def test_runs_without_a_writable_cache_directory(import_kernel, cache_directory, tmp_path):
    # A regular file blocks the directory for root too, unlike permissions.
    cache_directory.touch()
    assert import_kernel()(1) == 3
    assert {path.name for path in list_files(tmp_path)} == {"cache", "callee.py", "caller.py"}


@pytest.mark.skipif(os.name == "nt", reason="Windows always has a profile directory")
def test_runs_without_a_home_directory(import_kernel, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    for name in "HOME", "XDG_CACHE_HOME":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    assert import_kernel()(1) == 3
    assert {path.name for path in list_files(tmp_path)} == {"callee.py", "caller.py"}


def test_runs_on_a_full_disk(import_kernel, cache_directory, monkeypatch):
    def fail_to_write(path, _):
        path.touch()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", fail_to_write)
    assert import_kernel()(1) == 3
    assert cache_directory.is_dir()
    assert not list_files(cache_directory)


@pytest.mark.skipif(os.name == "nt", reason="HOME does not move Windows's cache directory")
def test_discover_writes_only_bytecode_into_the_package(tmp_path):
    package, home = tmp_path / "site" / "cigan_plugin", tmp_path / "home"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(cigan_plugin.__file__).parent, package, ignore=ignore)
    installed_files = list_files(package)
    script = (
        "import cigan_plugin as cigan, numba\n"
        "cigan.discover(cigan.simulate.nonlinear_graph(3, 100)[0])\n"
        "assert not numba.config.CACHE_DIR\n"
        "print(cigan.__file__)"
    )
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA_", "XDG_"))}
    environment |= {"HOME": str(home), "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", script]
    output = subprocess.check_output(command, cwd=package.parent, env=environment, text=True)
    assert Path(output.strip()).parent.samefile(package)
    assert {path.suffix for path in list_files(package) - installed_files} <= {".pyc"}
    assert list(home.rglob("cigan_plugin/*.nbc"))
