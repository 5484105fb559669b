from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from crossface.errors import CrossfaceError
from crossface.evaluation.groups import check_columns, compute_group_errors


def add_columns(comparison, **values):
    """Add a column for each of `values`, a function of the subject index."""
    sides = {
        name: side.assign(
            **{key: side["subject"].str[1:].astype(int).map(function) for key, function in values.items()}
        )
        for name, side in (("probes", comparison.probes), ("gallery", comparison.gallery))
    }
    return replace(comparison, **sides)


def test_each_group_has_the_rates_of_its_own_pairs(simulate_comparison):
    comparison = add_columns(simulate_comparison(0), sex=lambda subject: ["F", "f", "m", ""][subject % 4])
    groups = list(compute_group_errors(comparison, 1.0, None))
    assert [(group.value, group.people, group.probes) for group in groups] == [
        ("(blank)", 3, 12),
        ("f", 6, 24),
        ("m", 3, 12),
    ]
    accepted, is_genuine = comparison.scores > 1, comparison.is_genuine
    for group, value in zip(groups, ["", "f", "m"], strict=True):
        probe_mask, gallery_mask = (
            (side["sex"].str.lower() == value).to_numpy() for side in (comparison.probes, comparison.gallery)
        )
        impostor_mask = probe_mask[:, None] & ~is_genuine
        rates = [
            (~accepted[probe_mask[:, None] & is_genuine]).mean(),
            accepted[impostor_mask].mean(),
            accepted[impostor_mask & gallery_mask].mean(),
        ]
        assert group.errors == pytest.approx(rates)
        assert np.nanmean(group.rounds, axis=0) == pytest.approx(rates, abs=0.03)


def test_numeric_columns_are_binned_by_quartile(simulate_comparison):
    comparison = add_columns(
        simulate_comparison(0, subject_count=42), age=lambda subject: {40: "NA", 41: "old"}.get(subject, f"{subject},5")
    )
    values = [group.value for group in compute_group_errors(comparison, 1.0, ["age"])]
    assert values == ["0.5 to 9.5", "10.5 to 19.5", "20.5 to 29.5", "30.5 to 39.5", "(blank)", "old"]


def test_a_column_unique_to_each_subject_is_grouped_only_on_request(simulate_comparison):
    comparison = add_columns(simulate_comparison(0), name=lambda subject: f"name {subject}", site=lambda subject: "one")
    assert not list(compute_group_errors(comparison, 1.0, None))
    assert len(list(compute_group_errors(comparison, 1.0, ["name", "subject"]))) == 24


def test_a_column_must_exist_and_make_few_enough_groups():
    table = pd.DataFrame({"note": [f"note {row}" for row in range(1001)]})
    with pytest.raises(CrossfaceError, match=r"no column 'sex'.* note"):
        check_columns(table, ["sex"])
    with pytest.raises(CrossfaceError, match="the limit is 1,000"):
        check_columns(table, ["note"])
