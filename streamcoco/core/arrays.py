"""Names for the array types. Shapes use n items, C classes, d features and k neighbours."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.signedinteger[Any]]
Bools = NDArray[np.bool_]
Digests = NDArray[np.uint64]
Bytes = NDArray[np.uint8]
