"""Diagnostics: warnings derived from a run's results, and per-epoch plots and tables."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from crossface.errors import format_examples
from crossface.evaluation.protocols import select_primary_protocol
from crossface.reporting.page import Section
from crossface.reporting.plots import Lines, draw_lines, render_plot
from crossface.reporting.rates import Entry, describe_threshold, list_distinct_groups
from crossface.reporting.tables import Table

# Statistic of the final labels -> (minimum value, message template for a lower one).
MIN_LABEL_STATISTICS = {
    "coverage": (0.5, "Only {:.0%} of the training images have a label. Try a lower clustering.min_samples."),
    "stability": (0.7, "The labels had not settled: the last two epochs agree by {:.2f}. Try more epochs."),
    "purity": (0.9, "Identities mix people: {:.0%} of their images show the commonest subject."),
    "link_precision": (0.8, "Only {:.0%} of the links join one person's clusters."),
}
# Statistic of the final identities, which needs no subjects -> (maximum value, message template for a higher one).
MAX_IDENTITY_STATISTICS = {
    "split_fraction": (0.25, "People may be split: {:.0%} of the identities closely resemble another."),
    "merged_fraction": (0.05, "People may be merged: {:.0%} of the identities hold images that are unlike each other."),
    "pose_separation": (
        0.8,
        "People are split by pose: {:.0%} of the variation in yaw lies between identities. Add a clip column.",
    ),
}
MIN_IDENTITY_FRACTION = 0.7  # final identity count over the maximum of any epoch
MIN_SUBJECT_COUNT = 5  # of a group; with fewer, a bootstrap interval is too narrow to support a conclusion
MAX_FAR_RATIO = 2  # to the target
# A collapsed TAR is below a fraction of a reference, and its whole interval is `MIN_TAR_DROP` below that reference.
# Hard pairs are far below the primary protocol at any threshold, so that reference gets the lower fraction.
MIN_OWN_TAR_FRACTION, MIN_PRIMARY_TAR_FRACTION = 2 / 3, 0.1
MIN_TAR_DROP = 0.2
MAX_LISTED_COUNT = 3
STATISTIC_TITLES = {
    "coverage": "Coverage",
    "stability": "Stability",
    "purity": "Purity",
    "link_precision": "Link precision",
}
COLUMN_TITLES = {"epoch": "Epoch", "clusters": "Identities", "images_used": "Images used", "links": "Links"}
COLUMN_TITLES |= {"loss": "Loss", "seconds": "Seconds", **STATISTIC_TITLES}


def list_diagnostics(results: dict[str, Any]) -> list[str]:
    """Return one warning for each problem in a run's `results`. They are only displayed, and affect no training."""
    epochs, messages = results["epochs"], []
    last = epochs[-1] if epochs else results.get("fit", {})
    if collapsed := [str(epoch["epoch"]) for epoch in epochs if epoch["kept_labels"]]:
        messages.append(f"The refresh collapsed, and the previous labels were kept, in epoch {', '.join(collapsed)}.")
    if epochs and last["clusters"] < MIN_IDENTITY_FRACTION * (max_count := max(epoch["clusters"] for epoch in epochs)):
        messages.append(f"The identities fell from {max_count:,} to {last['clusters']:,}, so people may be merging.")
    for key, (minimum, message) in MIN_LABEL_STATISTICS.items():
        if last.get(key, 1) < minimum:
            messages.append(message.format(last[key]))
    for key, (maximum, message) in MAX_IDENTITY_STATISTICS.items():
        if (value := results.get("identities", {}).get(key) or 0) > maximum:
            messages.append(message.format(value))
    eers = [epoch["val"]["eer"] for epoch in epochs if "val" in epoch]
    if eers and _is_clearly_worse(eers[-1], min(eers)):
        messages.append(f"The validation EER rose from {min(eers):.1%} to {eers[-1]:.1%}. Try fewer epochs.")
    if results.get("before_training") and results["protocols"]:
        name = select_primary_protocol(results["protocols"])
        before, after = results["before_training"][name]["eer"], results["protocols"][name]["eer"]
        if _is_clearly_worse(after, before):
            messages.append(f"Training made matching worse: the EER rose from {before:.1%} to {after:.1%}.")
    if shared := results.get("shared_threshold"):
        messages += _list_threshold_diagnostics(shared)
    return messages


def _is_clearly_worse(eer: float, reference_eer: float) -> bool:
    return eer > 1.25 * reference_eer + 0.02


def summarize_worst_groups(shared: Entry) -> dict[str, float]:
    """Return the lowest TAR and the highest FAR of the groups with enough subjects. They reveal no manifest value."""
    tars, fars = ([group[key] for group in _rank_entries(shared["groups"], key)] for key in ("tar", "far"))
    return ({"min_group_tar": tars[0]} if tars else {}) | ({"max_group_far": fars[0]} if fars else {})


def _rank_entries(entries: list[Entry], key: str) -> list[Entry]:
    """Return those of `entries` whose `key`, "tar" or "far", has `MIN_SUBJECT_COUNT` subjects, worst first."""
    counts = ["mated_subjects"] if key == "tar" else ["probe_subjects", "gallery_subjects"]
    defined = (entry for entry in entries if entry[key] is not None)
    reliable = [entry for entry in defined if min(entry[count] for count in counts) >= MIN_SUBJECT_COUNT]
    return sorted(reliable, key=lambda entry: entry[key], reverse=key == "far")


def _list_threshold_diagnostics(shared: Entry) -> list[str]:
    """Return one warning for the protocols and groups whose TAR collapses, and one for those whose FAR is too high."""
    entries = [{"column": "protocol", "probe": name, **rates} for name, rates in shared["protocols"].items()]
    entries += list_distinct_groups(shared)
    primary_tar, max_far = shared["protocols"][shared["protocol"]]["tar"], MAX_FAR_RATIO * shared["far"]
    prefix, messages = f"At {describe_threshold(shared)}", []
    if collapsed := [entry for entry in _rank_entries(entries, "tar") if _is_collapsed(entry, primary_tar)]:
        examples = format_examples((_format_entry(entry, "tar") for entry in collapsed), MAX_LISTED_COUNT)
        messages.append(f"{prefix}, the TAR is {primary_tar:.1%} overall, but collapses for {examples}.")
    if excessive := [entry for entry in _rank_entries(entries, "far") if _is_excessive(entry, max_far)]:
        examples = format_examples((_format_entry(entry, "far") for entry in excessive), MAX_LISTED_COUNT)
        messages.append(f"{prefix}, the FAR exceeds {max_far:.0%} for {examples}.")
    return messages


def _is_collapsed(rates: Entry, primary_tar: float) -> bool:
    references = (rates["own_tar"] or 0, MIN_OWN_TAR_FRACTION), (primary_tar, MIN_PRIMARY_TAR_FRACTION)
    upper_bound = rates["tar_interval"][1]
    return any(rates["tar"] < fraction * tar and upper_bound <= tar - MIN_TAR_DROP for tar, fraction in references)


def _is_excessive(rates: Entry, max_far: float) -> bool:
    """Among ten subjects, the interval of even five times the target reaches 0, so a large excess needs less."""
    is_large = rates["far"] > MAX_FAR_RATIO * max_far and rates["trimmed_far"] > max_far
    return bool(is_large or rates["far_interval"][0] > max_far)


def _format_entry(entry: Entry, key: str) -> str:
    """Return the label of `entry` and its rate `key`, such as `pose turned x frontal (4.2%)`."""
    gallery = "" if entry.get("gallery") is None else f" x {entry['gallery']}"
    own_tar = "" if key == "far" or entry["own_tar"] is None else f"; {entry['own_tar']:.1%} at its own threshold"
    return f"{entry['column']} {entry['probe']}{gallery} ({entry[key]:.1%}{own_tar})"


def build_diagnostics_section(epochs: list[dict[str, Any]]) -> Section:
    """Return plots and a table of the per-epoch records `epochs`; an empty section if there are none."""
    section = Section("Cluster health")
    if not epochs:
        return section
    table = pd.json_normalize(epochs).set_index("epoch")
    spectra = sorted({spectrum for epoch in epochs for spectrum in epoch["clusters_found"]})
    counts = {"clusters": "Linked identities"} | {f"clusters_found.{name}": f"{name} clusters" for name in spectra}
    radii = {f"radius.{name}": name for name in spectra}
    metric_titles = {"val.eer": "EER", "val.tar_at_far.0.01": "TAR at 1% FAR", "val.rank1": "Rank 1"}
    for name, caption, unit, columns in [
        ("identities", "Identities. A steady fall means that people are merging.", "Count", counts),
        (
            "labels",
            "The labels. Purity and link precision need subjects; training never sees them.",
            "Share",
            STATISTIC_TITLES,
        ),
        ("loss", "The mean loss of each epoch.", "Loss", {"loss": ""}),
        ("radius", "DBSCAN's radius in each spectrum.", "Cosine distance", radii),
        ("validation", "The validation subjects.", "Share", metric_titles),
    ]:
        series = {title: table[key].dropna() for key, title in columns.items() if key in table}
        if lines := {title: (values.index, values) for title, values in series.items() if len(values)}:
            section.plots.append(render_plot(name, caption, _draw_epochs, lines, unit))
    rows = [{title: epoch[key] for key, title in COLUMN_TITLES.items() if key in epoch} for epoch in epochs]
    section.tables.append(Table("epochs", "Each epoch's labels, loss and time.", rows))
    return section


def _draw_epochs(axes: Axes, lines: Lines, unit: str) -> None:
    draw_lines(axes, lines, marker=".")
    axes.set(xlabel="Epoch", ylabel=unit)
    axes.set_ylim(0, 1.05 * max(axes.dataLim.ymax, 1e-9))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
