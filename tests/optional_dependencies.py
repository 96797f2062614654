"""A pytest plugin that skips a test, or the rest of a manual page, at an import of DoWhy.

It does so only on Python versions for which setup.cfg leaves DoWhy out of the ``test`` extra.
"""

import doctest
import sys

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except (ModuleNotFoundError, doctest.UnexpectedException) as error:
        cause = error.exc_info[1] if isinstance(error, doctest.UnexpectedException) else error
        is_dowhy_missing = isinstance(cause, ModuleNotFoundError) and cause.name == "dowhy"
        if is_dowhy_missing and sys.version_info >= (3, 14):
            pytest.skip("DoWhy has no release for Python 3.14 or later")
        raise
