"""Crops and embeddings that stay in a GPU's memory when they fit."""

from dataclasses import replace
from functools import cached_property
from threading import Lock

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from crossface.clustering.points import DevicePoints, Indices, Points, unwrap_device_points
from crossface.data.cache.crops import Crops
from crossface.data.samples import Rows
from crossface.labeling.embedded_images import EmbeddedImages
from crossface.recognition.heads.frontalization_fit import CellMeans
from crossface.runtime import hardware

CROP_MEMORY_FRACTION = 0.25  # of the device's free memory


class DeviceCropCache:
    """Reads batches of `crops`, and keeps the first ones on `device`, up to `CROP_MEMORY_FRACTION` of its free memory.

    Every embedding pass reads the same batches, so only the first pass reads these from the disk.
    """

    def __init__(self, crops: Crops, device: torch.device) -> None:
        self.crops, self.device, self._lock = crops, device, Lock()
        self._free_bytes = CROP_MEMORY_FRACTION * hardware.get_free_device_memory(device)
        self._batches: dict[bytes, Tensor] = {}

    def __getitem__(self, rows: Rows) -> NDArray[np.uint8] | Tensor:
        """Return the (len(rows), size, size, 3) uint8 crops of the table's `rows`. Threads may call this."""
        if (key := rows.tobytes()) not in self._batches:
            batch = self.crops[rows]
            with self._lock:
                self._free_bytes -= batch.nbytes
                if self._free_bytes < 0:
                    return batch
            self._batches[key] = torch.from_numpy(batch).to(self.device)
        return self._batches[key]


class DeviceEmbeddedImages(EmbeddedImages):
    """`EmbeddedImages` whose `embeddings` are `DevicePoints`. Its `points` and cell means are computed on that GPU."""

    @cached_property
    def points(self) -> Points:
        return DevicePoints(self._unwrapped_images.points)

    def compute_cell_means(self, labels: Indices) -> CellMeans:
        cells = self._unwrapped_images.compute_cell_means(labels)
        return replace(cells, maps=[maps.cpu() for maps in cells.maps])

    @cached_property
    def _unwrapped_images(self) -> EmbeddedImages:
        images = EmbeddedImages(unwrap_device_points(self.embeddings), self.layout, self.spectra, self.yaws)
        vars(images).update(turn_probe=self.turn_probe, views=self.views)  # cached properties that need the CPU
        return images
