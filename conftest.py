"""Fixtures for the tests, and for the examples in the docs and docstrings."""

import matplotlib
import matplotlib.pyplot as plt
import pytest

matplotlib.use("Agg")

collect_ignore = ["docs/conf.py", "docs/_build"]


@pytest.fixture(autouse=True)
def _isolate_test(request, tmp_path, monkeypatch):
    """Run each doctest in a temporary directory, and close all figures after each test."""
    if isinstance(request.node, pytest.DoctestItem):
        monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")
