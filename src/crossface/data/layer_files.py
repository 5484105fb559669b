"""The weights of the small NumPy networks that the package holds."""

from functools import cache
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray


@cache
def load_layers(package: str, name: str) -> list[tuple[NDArray[np.float32], NDArray[np.float32]]]:
    """Return each layer's (inputs, outputs) weight and its bias, from the NumPy archive `name` in `package`."""
    with files(package).joinpath(name).open("rb") as stream, np.load(stream) as arrays:
        return [
            (arrays[f"weight_{index}"].astype(np.float32), arrays[f"bias_{index}"].astype(np.float32))
            for index in range(len(arrays) // 2)
        ]
