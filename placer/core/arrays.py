"""Names for array types. Each use states its own shape and unit."""

from typing import Any

import numpy as np

# Not `NDArray`, which NumPy 2.5 makes an opaque alias: arguments are checked against these at run time.
Ints = np.ndarray[tuple[Any, ...], np.dtype[np.integer[Any]]]
Floats = np.ndarray[tuple[Any, ...], np.dtype[np.floating[Any]]]
Bools = np.ndarray[tuple[Any, ...], np.dtype[np.bool_]]
