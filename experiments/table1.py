"""Table 1 of Nikhal et al.: each protocol without labels and with them, its two baselines, and the published rows.

python experiments/table1.py --out runs/nikhal -- +experiment=arl_usl data.root=DIR
"""

from pathlib import Path
from typing import Any

import pandas as pd
from nikhal_runs import Study, build_nikhal_parser, get_variant_runs, load_scorer

from crossface.data import Protocol
from crossface.data.spectra import VISIBLE
from crossface.evaluation.metrics import RATES
from crossface.recognition.scorer import Scorer
from crossface.reporting.page import Section
from crossface.reporting.tables import Rate, Row, Table
from crossface.reporting.variants import Variant, build_paired_section
from crossface.runs.directory import read_config

PUBLISHED = Path(__file__).with_name("table1_published.csv")
COLUMNS = ["AUC", "EER", "TAR at 1% FAR", "TAR at 5% FAR"]
TRAINED = {"MPA, no labels": ["mode=unsupervised"], "MPA, with labels": ["mode=supervised"]}
SOURCE = (
    "Published rows are on ARL-VTF, from Table 1 of Nikhal et al. (2023), where all but VGG16 and MPA use labels. "
    "We read its two damaged cells as 7.00 and 0.00."
)
BASELINES = (
    "The baselines use our backbone untrained, where the paper uses VGG16. Visible to visible compares each "
    "person's visible gallery images with their others, where the paper takes the visible twin of each probe."
)


def evaluate_visible_baseline(scorer: Scorer, config: dict[str, Any]) -> dict[str, dict[str, Rate]]:
    """Return visible-to-visible rates per protocol: every second gallery image of a probed subject becomes a probe."""
    table, protocols = scorer.dataset.table, []
    for protocol in scorer.dataset.get_protocols(config["evaluation"]["split"]):
        gallery = table.iloc[protocol.gallery].loc[lambda rows: rows["spectrum"] == VISIBLE]
        is_probe = (gallery.groupby("subject").cumcount() % 2 == 1) & gallery["subject"].isin(
            table["subject"][protocol.probes]
        )
        if is_probe.any() and gallery["subject"].nunique() > 1:
            protocols.append(
                Protocol(protocol.name, gallery.index[~is_probe].to_numpy(), gallery.index[is_probe].to_numpy())
            )
    comparisons = scorer.compare(protocols, config["evaluation"]["pooling"]) if protocols else []
    return {
        comparison.name: dict(zip(RATES, map(Rate, comparison.compute_rates()), strict=True))
        for comparison in comparisons
    }


def describe_departures(config: dict[str, Any]) -> str:
    """List where the resolved `config` differs from the paper, and the values that the paper leaves unspecified."""
    clustering, size = config["clustering"], config["crop"]["size"]
    cases = {
        f"the {config['recipe']} recipe": config["recipe"] != "paper",
        "clustering features less their spectrum's mean": clustering["centre"],
        "a radius that follows the embeddings": clustering["follow_radius"] and clustering["eps"],
        "refusing a refresh that collapses": clustering["collapse_guard"],
        f"an EPS of {clustering['eps']}": clustering["eps"] not in (0.6, None),
        f"{size} px crops for its 224": size != 224,
    }
    unspecified = [f"min_samples {clustering['min_samples']}", f"{config['trainer']['max_epochs']} epochs"]
    unspecified += ["frozen batch norm"] * config["optimizer"]["freeze_batch_norm"]
    unspecified += [f"{kind} augmentation" for kind, amount in config["augment"].items() if amount]
    departure_text = "; ".join(description for description, applies in cases.items() if applies) or "none"
    return f"Our departures from the paper: {departure_text}. Where it is silent: {', '.join(unspecified)}."


def build_row(protocol: str, method: str, source: str, rates: dict[str, Rate]) -> Row:
    """Return a table row with the `COLUMNS` of `rates`."""
    return {"Protocol": protocol, "Method": method, "Source": source, **{name: rates[name] for name in COLUMNS}}


def main() -> None:
    study = Study.from_args(build_nikhal_parser(__doc__).parse_intermixed_args())
    untrained_run = study.run_untrained("attention=none")
    trained = study.train("Method", TRAINED)
    variants = [Variant("Untrained backbone", {"Method": "Untrained backbone"}, [untrained_run]), *trained]
    scorer, config = load_scorer(untrained_run)
    visible = evaluate_visible_baseline(scorer, config)
    published = [
        build_row(entry["protocol"], entry["method"], "published", {name: Rate(entry[name] / 100) for name in COLUMNS})
        for _, entry in pd.read_csv(PUBLISHED).iterrows()
    ]
    is_arl_vtf = config["data"]["name"] == "arl_vtf"

    rows: list[Row] = []
    for name in untrained_run.protocols:
        rows += [entry for entry in published if is_arl_vtf and entry["Protocol"] == name]
        rows += [build_row(name, "Visible to visible, untrained", "this run", visible[name])] if name in visible else []
        rows += [
            build_row(name, entry.name, "this run", entry.summarize_rates(name))
            for entry in variants
            if name in entry.protocols
        ]
    caption = ["Verification, in percent: the mean and standard deviation over seeds.", SOURCE * is_arl_vtf, BASELINES]
    caption.append(describe_departures(read_config(trained[0].runs[0].directory)))
    if any(actual != count for actual, count in scorer.dataset.published.values()):
        caption.append("This copy of the data does not have the published counts, so its rows are not comparable.")
    sections = [
        Section("Table 1", [Table("table1", " ".join(filter(None, caption)), rows)]),
        build_paired_section(trained),
    ]
    if not is_arl_vtf:
        description = f"{SOURCE} They are on other data than the rows above, and not comparable with them."
        sections.append(Section("As published", [Table("published", description, published)]))
    study.write_report("table1", "Table 1: verification", sections, get_variant_runs(trained))


if __name__ == "__main__":
    main()
