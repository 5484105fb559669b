"""Score files from any tool: one row per compared pair, in any order."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from crossface.data.samples import Rows
from crossface.data.tables import parsing
from crossface.errors import CrossfaceError
from crossface.evaluation.failures import FailureCount, summarize_failures
from crossface.evaluation.metrics import Identification, Mask, Scores, Verification, summarize_metrics

FPIRS = (0.001, 0.01, 0.05, 0.1)
MIN_PLAUSIBLE_AUC, MAX_STANDARD_ERRORS = 0.3, 4  # an AUC beyond both limits means inverted scores
# The accepted names of each column, in order of precedence.
SCORE = ("score", "similarity", "distance")
PROBE_SUBJECT = ("probe_subject_id", "probe_subject")
GALLERY_SUBJECT = ("bio_ref_subject_id", "gallery_subject_id", "gallery_subject", "reference_subject_id")
LABEL = ("label", "genuine", "same", "mated")
PROBE = ("probe_template_id", "probe_key", "probe_reference_id", "probe")
GALLERY = ("bio_ref_template_id", "bio_ref_key", "bio_ref_reference_id", "gallery", "reference")
LAYOUTS = [
    *((probe, gallery, score) for score in SCORE for probe in PROBE_SUBJECT for gallery in GALLERY_SUBJECT),
    *((label, score) for score in SCORE for label in LABEL),
]
GENUINE = {
    **dict.fromkeys(["1", "1.0", "true", "yes", "genuine", "mated"], "genuine"),
    **dict.fromkeys(["0", "0.0", "-1", "false", "no", "impostor", "imposter", "nonmated"], "impostor"),
}


@dataclass(frozen=True)
class PairList:
    """The pairs of a file.

    Attributes:
        scores: (pairs,) similarity scores, with NaN where the comparison failed.
        is_genuine: (pairs,) true where the pair has one subject.
        probes: (pairs,) index of each pair's probe, or None if the file has no probe column.
        references: (pairs,) index of each pair's gallery image, or else of its gallery subject, or else None.
        gallery_subjects: (pairs,) index of each pair's gallery subject, or None if the file has no such column.
    """

    scores: Scores
    is_genuine: Mask
    probes: Rows | None
    references: Rows | None
    gallery_subjects: Rows | None

    @cached_property
    def has_score(self) -> Mask:
        """The mask of the scored pairs."""
        return ~np.isnan(self.scores)

    @cached_property
    def verification(self) -> Verification:
        """The sorted genuine and impostor scores, with -inf for each unscored genuine pair."""
        scored = Verification.from_scores(self.scores[self.has_score], self.is_genuine[self.has_score])
        return scored.add_failures(int(self.is_genuine[~self.has_score].sum()))

    @cached_property
    def pair_counts(self) -> Rows:
        """The number of pairs of each probe."""
        pair_counts = np.ones(1, np.intp) if self.probes is None else np.bincount(self.probes)
        return pair_counts[pair_counts > 0]

    @cached_property
    def identification(self) -> Identification | None:
        """The probes' ranks; None if the median probe has under 2 pairs, or pairs with under half the gallery."""
        reference_count = 0 if self.references is None else np.count_nonzero(np.bincount(self.references))
        if self.probes is None or np.median(self.pair_counts) < max(reference_count / 2, 2):
            return None
        probe_count, scored = int(self.probes.max()) + 1, self.drop_failures()
        probes = self.probes[self.has_score]
        order, ends = probes.argsort(kind="stable"), np.bincount(probes, minlength=probe_count).cumsum()[:-1]
        return Identification.from_scores(
            np.split(scored.scores[order], ends),
            np.split(scored.is_genuine[order], ends),
            np.bincount(self.probes[self.is_genuine & ~self.has_score], minlength=probe_count),
        )

    def drop_failures(self) -> PairList:
        """Return the list of the scored pairs alone, which is self if all have a score."""
        return self if self.has_score.all() else self.select_pairs(self.has_score)

    def select_pairs(self, mask: Mask) -> PairList:
        """Return the list of the pairs at which the (pairs,) `mask` is true."""
        indices = (None if ids is None else ids[mask] for ids in (self.probes, self.references, self.gallery_subjects))
        return PairList(self.scores[mask], self.is_genuine[mask], *indices)

    def compute_metrics(self) -> dict[str, Any]:
        """Return the keys of a protocol's entry in `results.json`, with `unscored_pairs`, `roc` and `open_set`."""
        identification, open_set = self.identification, None
        if identification and (searches := identification.to_open_set()):
            open_set = {
                "mated_probes": len(searches.genuine),
                "strangers": len(searches.impostor),
                "tpir_at_fpir": {str(rate): searches.compute_tar_at_far(rate) for rate in FPIRS},
                "curve": dict(zip(("fpir", "tpir"), searches.compute_roc(), strict=True)),
            }
        metrics = summarize_metrics(self.verification, identification, int(self.pair_counts.max()))
        if unscored_count := int((~self.has_score).sum()):
            metrics["failures"] = summarize_failures(
                self.verification, self.drop_failures().compute_metrics(), unscored_count, *self._count_failures()
            )
        return metrics | {
            "unscored_pairs": unscored_count,
            "roc": dict(zip(("far", "tar"), self.verification.compute_roc(), strict=True)),
            "open_set": open_set,
        }

    def _count_failures(self) -> tuple[FailureCount | None, FailureCount | None]:
        """Count the probes with no score, and the gallery subjects with none that were paired with another probe."""
        if self.probes is None:
            return None, None
        is_acquired = np.isin(self.probes, self.probes[self.has_score])
        probes = FailureCount(len(np.unique(self.probes[~is_acquired])), len(self.pair_counts))
        if (subjects := self.gallery_subjects) is None:
            return probes, None
        failed_subjects = np.setdiff1d(subjects[is_acquired], subjects[self.has_score])
        return probes, FailureCount(len(failed_subjects), len(np.unique(subjects)))


def read_pairs(file: Path, distance: bool = False) -> PairList:
    """Read a score file. An empty or NaN score is a failure, and a similarity of -inf is below every other score.

    A row that repeats another's keys and score counts once.

    Args:
        file: A CSV file with the columns of one of `LAYOUTS`.
        distance: Whether lower scores mean more similar. Implied if the only score column is named `distance`.

    Raises:
        CrossfaceError: If a column is missing, a cell is invalid, a pair has two different rows, no genuine or no
            impostor pair has a score, or the scores are inverted.
    """
    table = parsing.read_long_table(file, LAYOUTS, SCORE, PROBE_SUBJECT + GALLERY_SUBJECT)

    def find_column(names: tuple[str, ...]) -> Any:
        return next((table[name] for name in names if name in table), None)

    is_distance = distance or find_column(SCORE).name == "distance"
    scores = _convert_to_similarities(file, find_column(SCORE), is_distance)
    subjects = find_column(PROBE_SUBJECT), find_column(GALLERY_SUBJECT)
    if all(side is not None for side in subjects):
        is_genuine = _compare_subjects(file, *subjects)
    else:
        labels = parsing.get_unique_values(find_column(LABEL))
        genuine_labels = labels[parsing.parse_choices(file, labels, GENUINE) == "genuine"]
        is_genuine = find_column(LABEL).isin(genuine_labels).to_numpy()
    scored_kinds = is_genuine[~np.isnan(scores)]
    if scored_kinds.all() or not scored_kinds.any():
        kind = "impostor" if scored_kinds.any() else "genuine"
        raise CrossfaceError(f"{file} has no {kind} pair with a score. The metrics need both kinds, in one file.")

    probes, gallery_subjects = _index_images(find_column(PROBE), subjects[0]), _index_images(subjects[1], None)
    references = _index_images(find_column(GALLERY), subjects[1])
    columns = gallery_subjects if references is None else references
    pairs = PairList(scores, is_genuine, probes, columns, gallery_subjects)
    if probes is not None and references is not None:
        pair_ids = probes * (references.max() + 1) + references
        pairs = pairs.select_pairs(_select_distinct_pairs(file, table.index, pair_ids, scores, is_genuine))
    _reject_inverted_scores(file, pairs.drop_failures().verification, is_distance)
    return pairs


def _select_distinct_pairs(file: Path, lines: pd.Index, pair_ids: Rows, scores: Scores, is_genuine: Mask) -> Mask:
    """Return the mask of each pair's first row. Raise CrossfaceError if a later row disagrees with it."""
    is_repeat = pd.Index(pair_ids).duplicated()
    if is_repeat.any():
        rows = pd.DataFrame({"pair": pair_ids, "score": scores, "is_genuine": is_genuine})
        if len(conflicts := lines[is_repeat & ~rows.duplicated().to_numpy()]):
            raise CrossfaceError(
                f"{file}: line {conflicts[0]} repeats an earlier probe and gallery key with another score or label. "
                "Keep one row for each pair, or give each image its own key."
            )
    return ~is_repeat


def _reject_inverted_scores(file: Path, verification: Verification, is_distance: bool) -> None:
    """Raise CrossfaceError if the AUC is further below 0.5 than chance explains, by the Mann-Whitney variance."""
    genuine_count, impostor_count = len(verification.genuine), len(verification.impostor)
    standard_error = ((genuine_count + impostor_count + 1) / (12 * genuine_count * impostor_count)) ** 0.5
    if (auc := verification.compute_auc()) < min(MIN_PLAUSIBLE_AUC, 0.5 - MAX_STANDARD_ERRORS * standard_error):
        fix = (
            "higher scores mean more similar, name the column score and omit"
            if is_distance
            else "lower scores mean more similar, add"
        )
        raise CrossfaceError(
            f"{file}: impostors score better than genuine pairs (AUC {auc:.2f}). If {fix} --distance. "
            "Otherwise the labels are reversed: 1 means genuine."
        )


def _convert_to_similarities(file: Path, cells: pd.Series, is_distance: bool) -> Scores:
    """Return `cells`, negated if they are distances, with -inf replaced by a finite score below all others."""
    scores: Scores = (-1 if is_distance else 1) * cells.to_numpy(np.float64)
    if (is_invalid := np.isposinf(scores)).any():
        raise CrossfaceError(
            f"{file}: {cells.name} is {cells[is_invalid].iloc[0]} on line {cells.index[is_invalid][0]}, which every "
            "threshold would accept. Leave the cell empty if the comparison failed"
            + ("." if is_distance else ", or add --distance if lower scores mean more similar.")
        )
    if (is_lowest := np.isneginf(scores)).any():
        scores[is_lowest] = np.nextafter(scores.min(where=np.isfinite(scores), initial=0), -np.inf)
    return scores


def _compare_subjects(file: Path, probes: pd.Series, gallery: pd.Series) -> Mask:
    sides = [parsing.get_unique_values(side) for side in (probes, gallery)]
    for side in sides:
        parsing.report_invalid_cells(file, side, side == "", "is empty")
    parsing.reject_case_variants(file, pd.concat(sides).rename("a subject"))
    indices = gallery.cat.categories.get_indexer(probes.cat.categories)
    return indices[probes.cat.codes] == gallery.cat.codes.to_numpy()


def _index_images(keys: pd.Series | None, subjects: pd.Series | None) -> Rows | None:
    """Index images by key and subject together, because some tools number each subject's images from 1."""
    if keys is None:
        return None
    indices: Rows = keys.cat.codes.to_numpy().astype(np.intp)
    if subjects is None:
        return indices
    return pd.factorize(indices * len(subjects.cat.categories) + subjects.cat.codes.to_numpy())[0].astype(np.intp)
