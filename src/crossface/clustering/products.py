"""Pairwise inner products of two sets of vectors."""

import torch
import torch.nn.functional as F
from torch import Tensor

from crossface.runtime.hardware import has_fast_bfloat16

MIN_ONEDNN_MULTIPLICATIONS = 10**8  # oneDNN takes a millisecond to compile a kernel for a new shape


def compute_inner_products(left: Tensor, right: Tensor) -> Tensor:
    """Compute `left @ right.T`. Large CPU products use oneDNN, since MKL is slow on AMD's.

    Args:
        left: Vectors, (m, dimensions).
        right: Vectors of the same dtype and device, (n, dimensions).

    Returns:
        The products in float32, (m, n).
    """
    if (
        left.is_cpu
        and left.dtype == torch.float32
        and left.numel() * len(right) >= MIN_ONEDNN_MULTIPLICATIONS
        and torch.backends.mkldnn.is_available()
    ):
        return F.linear(left.to_mkldnn(), right.to_mkldnn()).to_dense()
    return (left @ right.T).float()


def cast_low_precision(vectors: Tensor) -> Tensor:
    """Cast `vectors` to bfloat16 if their device is faster in it, for products that need two significant digits."""
    return vectors.bfloat16() if has_fast_bfloat16(vectors.device) else vectors
