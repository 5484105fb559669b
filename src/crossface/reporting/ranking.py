"""Ranking of a sweep's settings by their validation results."""

from collections.abc import Hashable, Sequence

from crossface.errors import format_examples
from crossface.reporting.page import Section
from crossface.reporting.tables import Row, Table
from crossface.reporting.variants import Variant, select_columns, select_main_rate

NO_VALIDATION_NOTE = (
    "No job has validation results, so this page cannot pick a winner: test data never picks a setting. "
    "Hold out validation subjects and sweep again: use val in the manifest's split column, or data.val_share "
    "(folders), data.hold_out_validation=true (arl_vtf) or data.val_people (demo)."
)


def group_by_subject_set(variants: Sequence[Variant]) -> list[list[Variant]]:
    """Group the scored `variants` by their `subject_set`, keeping their order."""
    groups: dict[Hashable, list[Variant]] = {}
    for variant in variants:
        if variant.protocols:
            groups.setdefault(variant.subject_set, []).append(variant)
    return list(groups.values())


def build_ranking_section(variants: Sequence[Variant]) -> tuple[Section, str]:
    """Rank variants within each set of validation subjects, by mean main rate and then by mean EER.

    Args:
        variants: Variants whose runs come from `Run.select_validation`.

    Returns:
        A section with the table `ranking`, and a summary that names the best setting or says why there is none.
    """
    title, groups = "Ranking on validation", group_by_subject_set(variants)
    if not groups:
        return Section(title, note=NO_VALIDATION_NOTE), "No best setting: there are no validation results."
    rate, (titles, note) = select_main_rate(variants), select_columns(variants)
    rows: list[Row] = []
    sentences = []
    for number, group in enumerate(groups, 1):
        ranked = _rank_variants(group, rate)
        set_cell: Row = {"Validation set": number} if len(groups) > 1 else {}
        rows += [
            {**set_cell, "Rank": rank, **variant.cells, "Runs": len(variant.finished)}
            | variant.summarize_rates(titles=titles)
            for rank, variant in ranked
        ]
        if len(group) > 1:
            best = [variant.name for rank, variant in ranked if rank == 1]
            scope = f"validation set {number}" if len(groups) > 1 else "validation"
            sentences.append(f"Best on {scope}{', tied' * (len(best) > 1)}: {format_examples(best)}.")
    if len(groups) > 1:
        sentences.append("Settings scored on different validation subjects are not ranked against each other.")
    protocols = " or ".join(dict.fromkeys(group[0].protocol for group in groups))
    caption = (
        f"Validation subjects, protocol {protocols}, in percent: the mean and standard deviation over seeds. "
        f"Ranked by {rate}, then by EER. The first rank may be within noise of the others: see the paired intervals."
    )
    caption += note
    if unranked := [variant.name for variant in variants if not variant.protocols]:
        caption += f" Not ranked, for lack of validation results: {'; '.join(unranked)}."
    summary = " ".join(sentences) or "Only one setting has validation results, so there is nothing to rank."
    return Section(title, [Table("ranking", caption, rows)]), summary


def _rank_variants(variants: Sequence[Variant], rate: str) -> list[tuple[int, Variant]]:
    """Return (rank, variant) pairs, best first. Tied variants share a rank."""
    means = [variant.get_rates().mean().round(12) for variant in variants]  # summation order must not break a tie
    keys = [(-mean[rate], mean["EER"]) for mean in means]
    ranks = [1 + sum(other < key for other in keys) for key in keys]
    return sorted(zip(ranks, variants, strict=True), key=lambda pair: pair[0])
