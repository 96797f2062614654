"""Type aliases shared across the package."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]

Query = tuple[int, int, tuple[int, ...]]
"""Column indices: X, Y and the conditioning set."""
