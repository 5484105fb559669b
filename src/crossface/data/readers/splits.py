"""Seeded assignment of subjects to the train, val and test splits."""

import hashlib
import math
from collections.abc import Sequence
from typing import Literal

import pandas as pd

from crossface.data.spectra import is_cross_spectral
from crossface.errors import CrossfaceError

MIN_SUBJECT_COUNT = 2  # per split: one subject has no impostor pair
MIN_TARGET_FRACTION = 0.5  # of a split's target size, which it gets whatever the hashes are

type SplitMethod = Literal["threshold", "rank"]


def assign_splits(
    table: pd.DataFrame, test_share: float, val_share: float, seed: int, method: SplitMethod
) -> pd.Series:
    """Return each row's split, assigned by a hash of `seed` and its subject.

    Args:
        table: The rows, with `subject` and `spectrum`. Subjects in only one spectrum cannot be matched, so they train.
        test_share: The target fraction of cross-spectral subjects in the `test` split.
        val_share: The same for `val`.
        seed: Salts the hash.
        method: "threshold" compares each hash with the shares, so a subject's split does not depend on the other
            subjects unless a split would be too small. "rank" meets the shares exactly, so new subjects move others.

    Raises:
        CrossfaceError: If there are too few subjects for the shares.
    """
    is_paired = is_cross_spectral(table, "subject")
    hashes = {subject: _hash_subject(subject, seed) for subject in is_paired.index[is_paired]}
    subjects = sorted(hashes, key=hashes.__getitem__)
    test_count, val_count = _compute_target_counts(len(subjects), test_share, val_share)
    if method == "rank":
        val_subjects = subjects[test_count : test_count + val_count]
    else:  # the two splits grow from opposite ends, so neither depends on the other's share
        test_count, val_count = _count_by_threshold(list(hashes.values()), test_share, val_share)
        val_subjects = subjects[len(subjects) - val_count :]
    splits = dict.fromkeys(subjects[:test_count], "test") | dict.fromkeys(val_subjects, "val")
    return table["subject"].map(lambda subject: splits.get(subject, "train"))


def _hash_subject(subject: str, seed: int) -> float:
    """Return a number that is uniform on [0, 1)."""
    return (int.from_bytes(hashlib.sha256(f"{seed} {subject}".encode()).digest()) >> 203) / 2**53


def _compute_target_counts(subject_count: int, test_share: float, val_share: float) -> list[int]:
    counts = []
    for split, share in (("test", test_share), ("val", val_share)):
        counts.append(max(round(share * subject_count), MIN_SUBJECT_COUNT) if share else 0)
        if sum(counts) > subject_count:
            raise CrossfaceError(
                f"{subject_count} subjects have both visible and infrared images, which is too few for "
                f"data.{split}_share={share:g}. Use the same subject name in each spectrum, or lower the share; "
                "0 trains on all subjects."
            )
    return counts


def _count_by_threshold(hashes: Sequence[float], test_share: float, val_share: float) -> tuple[int, int]:
    """Count the hashes within each share, and clip the counts so that every split has its minimum size."""
    targets = _compute_target_counts(len(hashes), test_share, val_share)
    min_test, min_val, min_train = (
        min(target, max(math.ceil(MIN_TARGET_FRACTION * target), MIN_SUBJECT_COUNT))
        for target in (*targets, len(hashes) - sum(targets))
    )
    max_held_out = len(hashes) - min_train
    test_count = min(max(sum(value < test_share for value in hashes), min_test), max_held_out - min_val)
    val_count = min(max(sum(value >= 1 - val_share for value in hashes), min_val), max_held_out - test_count)
    return test_count, val_count
