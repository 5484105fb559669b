import pytest
import torch

from crossface.clustering.products import cast_low_precision, compute_inner_products


@pytest.mark.parametrize("rows", [0, 3, 600])
def test_every_kernel_gives_the_plain_product(rows):
    generator = torch.Generator().manual_seed(0)
    left, right = torch.randn(500, rows, generator=generator).T, torch.randn(400, 1000, generator=generator)[:, ::2]
    expected = (left.double() @ right.double().T).float()
    torch.testing.assert_close(compute_inner_products(left, right), expected, atol=1e-3, rtol=0)
    torch.testing.assert_close(
        compute_inner_products(cast_low_precision(left), cast_low_precision(right)), expected, atol=0.5, rtol=0.01
    )
