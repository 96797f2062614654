"""Attributes that are computed on first use."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

_Value = TypeVar("_Value")


class cached_property(functools.cached_property[_Value]):
    """`functools.cached_property` without a lock, as in Python 3.12.

    In 3.11 all instances of a class share one lock. It serializes threads, and deadlocks a child
    process that is forked while another thread holds it.
    """

    def __init__(self, compute: Callable[[Any], _Value]):
        super().__init__(compute)
        self.lock = nullcontext()
