"""One pass of a network over the training images, stored on its GPU, in memory or on disk."""

import tempfile
import weakref

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from crossface.clustering.points import DevicePoints, Indices, Points, View
from crossface.data.cache.crops import Crops
from crossface.data.cache.directory import get_cache_directory, require_space
from crossface.data.samples import Rows
from crossface.data.spectra import THERMAL, VISIBLE
from crossface.errors import CrossfaceError
from crossface.recognition.network_model import NetworkModel
from crossface.runtime import hardware
from crossface.runtime.prefetch import PrefetchLoader
from crossface.runtime.progress import create_progress_bar
from crossface.training.device_storage import DeviceCropCache
from crossface.training.distributed import DistributedContext

MAX_MEMORY_BYTES = 2**31  # labeling with `clustering.eps` makes one more copy
DEVICE_MEMORY_FRACTION = 0.25  # of the free memory; clustering may copy them, or their clips' means
CPU = torch.device("cpu")
SINGLE_PROCESS = DistributedContext()
DIVERGENCE_ADVICE = "Lower optimizer.lr, or use trainer.precision=32."


class DiskEmbeddings:
    """A (row_count, column_count) float16 matrix in an unlinked file of the cache directory, freed with the process."""

    def __init__(self, row_count: int, column_count: int) -> None:
        self.shape, self.row_bytes = (row_count, column_count), 2 * column_count
        (directory := get_cache_directory()).mkdir(mode=0o700, parents=True, exist_ok=True)
        require_space(directory, row_count * self.row_bytes)
        self.file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def __len__(self) -> int:
        return self.shape[0]

    def __setitem__(self, rows: slice, block: Tensor) -> None:
        self.file.seek(rows.start * self.row_bytes)
        self.file.write(block.half().cpu().numpy().data)

    def __getitem__(self, rows: slice | Indices) -> Tensor:
        """Read `rows` as float32. A memory map would count the whole file as this process's memory."""
        indices = range(len(self))[rows] if isinstance(rows, slice) else rows.tolist()
        block = np.empty((len(indices), self.shape[1]), np.float16)
        for index, row in zip(indices, block, strict=True):
            self.file.seek(index * self.row_bytes)
            self.file.readinto(row.data)
        return torch.from_numpy(block).float()


class DeviceEmbeddings(DevicePoints):
    """Stores its rows in `matrix`, which is on a GPU and may be float16, and reads them as float32."""

    def __init__(self, matrix: Tensor) -> None:
        super().__init__(View(matrix, Tensor.float))
        self.matrix = matrix

    def __setitem__(self, rows: slice, block: Tensor) -> None:
        self.matrix[rows] = block


def allocate_embeddings(
    row_count: int, column_count: int, device: torch.device = CPU
) -> Tensor | DeviceEmbeddings | DiskEmbeddings:
    """Return an uninitialized (row_count, column_count) matrix, on `device` if that is a GPU with enough free memory.

    Above `MAX_MEMORY_BYTES` it is float16, and on disk if not on `device`.

    Raises:
        CrossfaceError: The disk cannot hold it.
    """
    is_small = 4 * row_count * column_count <= MAX_MEMORY_BYTES
    dtype = torch.float32 if is_small else torch.float16
    if dtype.itemsize * row_count * column_count < DEVICE_MEMORY_FRACTION * hardware.get_free_device_memory(device):
        return DeviceEmbeddings(torch.empty(row_count, column_count, dtype=dtype, device=device))
    return torch.empty(row_count, column_count) if is_small else DiskEmbeddings(row_count, column_count)


def embed_images(
    model: NetworkModel,
    crops: Crops | DeviceCropCache,
    rows: Rows,
    spectra: NDArray[np.str_],
    description: str,
    context: DistributedContext = SINGLE_PROCESS,
) -> Points:
    """Embed images without the model's template head. Each rank computes its shard of every batch.

    Args:
        model: The model, whose `mirror` doubles the embedding's length.
        crops: The cached crops, which must include `rows`.
        rows: Indices into the sample table.
        spectra: The spectrum of each of `rows`.
        description: The label of the progress bar.
        context: This process's rank.

    Returns:
        A (len(rows), embedding size) matrix on rank 0, and an empty one on other ranks.

    Raises:
        CrossfaceError: An embedding is not finite.
    """
    batch_size = model.batch_size * context.world_size
    batches = [rows[start : start + batch_size] for start in range(0, len(rows), batch_size)]
    embeddings = allocate_embeddings(
        len(rows) * context.is_global_zero, model.network.output_size * (1 + model.mirror), model.device
    )
    total = torch.zeros((), device=model.device)  # checked once, since reading it waits for a GPU
    context.broadcast_buffers(model.network)
    shards = PrefetchLoader(lambda batch: crops[batch[context.get_shard(len(batch))]], batches)
    with create_progress_bar(description, len(rows), show=context.is_global_zero) as progress_bar:
        for index, shard in enumerate(shards):
            row_count = len(batches[index])
            shard_spectra = spectra[index * batch_size :][context.get_shard(row_count)]
            block = context.gather_rows(_embed_batch(model, shard, shard_spectra), row_count)
            total += block.sum()
            if context.is_global_zero:
                embeddings[index * batch_size : (index + 1) * batch_size] = block
            progress_bar.update(len(block))
    if not total.isfinite():
        raise CrossfaceError(f"The network's embeddings are not finite. {DIVERGENCE_ADVICE}")
    return embeddings


def _embed_batch(model: NetworkModel, crops: NDArray[np.uint8] | Tensor, spectra: NDArray[np.str_]) -> Tensor:
    """Return the embeddings of `crops`, each from the network of its entry in `spectra`."""
    if model.visible_network is None:
        return model.compute_embeddings(crops)
    groups = {VISIBLE: np.flatnonzero(spectra == VISIBLE), THERMAL: np.flatnonzero(spectra != VISIBLE)}
    blocks = [
        model.select_spectrum(name).compute_embeddings(crops[rows.tolist()])
        for name, rows in groups.items()
        if len(rows)
    ]
    return torch.cat(blocks)[torch.from_numpy(np.concatenate(list(groups.values())).argsort())]
