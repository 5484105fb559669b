"""Exact nearest-neighbor search by inner product, with FAISS or, for queries that are on a GPU, with torch."""

import faiss
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from crossface.clustering.points import Indices, Points, get_device, iter_blocks, unwrap_device_points

QUERY_BLOCK_ELEMENTS = 2**24
MIN_GPU_MULTIPLICATIONS = 10**11  # below this, the transfer costs more time than the GPU saves
GPU_TEMPORARY_BYTES = 2**28  # FAISS's default would reserve memory that training needs


def find_nearest(queries: Points, targets: Tensor, neighbor_count: int) -> tuple[NDArray[np.float32], Indices]:
    """Find the targets with the highest cosine to each query.

    Args:
        queries: Unit vectors, (queries, dimensions).
        targets: Unit vectors on the CPU, (targets, dimensions).
        neighbor_count: The number of targets to return for each query.

    Returns:
        The cosines and the target indices, each (queries, neighbor_count), in descending order of cosine.
    """
    if get_device(queries := unwrap_device_points(queries)).type == "cuda":
        return find_nearest_on_device(queries, targets, neighbor_count)
    index: faiss.Index = faiss.IndexFlatIP(targets.shape[1])
    # CUDA is in use only if the run is on a GPU.
    if (
        len(queries) * targets.numel() >= MIN_GPU_MULTIPLICATIONS
        and torch.cuda.is_initialized()
        and faiss.get_num_gpus()
    ):
        resources = faiss.StandardGpuResources()
        resources.setTempMemory(GPU_TEMPORARY_BYTES)
        index = faiss.index_cpu_to_gpu(resources, torch.cuda.current_device(), index)
    index.add(targets.numpy())
    cosines = np.empty((len(queries), neighbor_count), np.float32)
    indices = np.empty((len(queries), neighbor_count), np.intp)
    for rows, block in iter_blocks(queries, QUERY_BLOCK_ELEMENTS):
        cosines[rows], indices[rows] = index.search(block.numpy(), neighbor_count)
    return cosines, indices


def find_nearest_on_device(
    queries: Points, targets: Tensor, neighbor_count: int
) -> tuple[NDArray[np.float32], Indices]:
    """Compute `find_nearest` on the device of `queries`. `neighbor_count` must not exceed the number of `targets`."""
    targets, batch_size = targets.to(get_device(queries)), max(QUERY_BLOCK_ELEMENTS // len(targets), 1)
    results = [
        (batch @ targets.T).topk(neighbor_count)
        for _, block in iter_blocks(queries)
        for batch in block.split(batch_size)
    ]
    cosines, indices = (torch.cat(parts).cpu().numpy() for parts in zip(*results, strict=True))
    return cosines, indices
