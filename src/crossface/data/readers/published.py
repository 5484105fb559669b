"""Comparison of a dataset copy's counts with the published counts."""

import pandas as pd

from crossface.data.problems import report_warning
from crossface.data.spectra import VISIBLE


def compare_counts(dataset: str, counts: dict[str, int], published: dict[str, int]) -> dict[str, tuple[int, int]]:
    """Return (actual, published) for each key of `published`, and warn, naming `dataset`, where `counts` differs."""
    pairs = {name: (int(counts.get(name, 0)), count) for name, count in published.items()}
    differences = [
        f"{name} {actual:,} (published: {count:,})" for name, (actual, count) in pairs.items() if actual != count
    ]
    report_warning(
        f"This copy of {dataset} differs from the published one", [", ".join(differences)] if differences else []
    )
    return pairs


def count_samples(table: pd.DataFrame) -> dict[str, int]:
    """Count the subjects of `table`, in total and by split, and its visible and infrared images."""
    visible_count = int((table["spectrum"] == VISIBLE).sum())
    subject_counts = {f"{split} people": count for split, count in table.groupby("split")["subject"].nunique().items()}
    image_counts = {"visible images": visible_count, "infrared images": len(table) - visible_count}
    return {"people": table["subject"].nunique(), **subject_counts, **image_counts}
