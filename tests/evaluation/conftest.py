import numpy as np
import pandas as pd
import pytest

from crossface.evaluation.protocols import Comparison


@pytest.fixture(scope="session")
def simulate_comparison():
    """Return a factory of scores whose mean varies by subject (genuine) and by subject pair (impostor)."""

    def simulate_comparison(seed, subject_count=12, image_count=4, decimals=6):
        rng = np.random.default_rng(seed)
        probes, gallery = (rng.permutation(np.arange(subject_count).repeat(image_count)) for _ in range(2))
        is_genuine, genuine_means, impostor_means = (
            probes[:, None] == gallery,
            rng.normal(2.5, 0.8, subject_count),
            rng.normal(0, 0.5, (subject_count,) * 2),
        )
        scores = rng.normal(0, 0.7, is_genuine.shape) + np.where(
            is_genuine, genuine_means[probes, None], impostor_means[probes][:, gallery]
        )
        sides = [
            pd.DataFrame(
                {
                    "path": [f"{name}{row}" for row in range(len(side))],
                    "subject": [f"s{subject:04}" for subject in side],
                }
            )
            for name, side in (("p", probes), ("g", gallery))
        ]
        return Comparison("all", scores.round(decimals).astype(np.float32), *sides)

    return simulate_comparison
