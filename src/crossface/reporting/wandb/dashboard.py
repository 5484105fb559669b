"""The W&B workspace of a project, built on the keys that every run logs."""

from typing import Any

import wandb
import wandb_workspaces.reports.v2 as panels
from wandb_workspaces.workspaces import Section, Workspace

from crossface.data.spectra import SPECTRA
from crossface.errors import CrossfaceError
from crossface.reporting.wandb.charts import CHARTS, TABLE_KEY

RESULT_TITLES = {"tar_at_far_1": "TAR at 1% FAR", "eer": "EER", "rank1": "Rank 1", "findings": "Signs of trouble"}
CONFIG_KEYS = ["data.name", "mode", "backbone.name", "attention.name", "clustering.eps", "model.embedding_size", "seed"]


def build_workspace(entity: str, project: str) -> Workspace:
    """Return the unsaved workspace definition for the W&B `project` of `entity`."""
    spectra = sorted(set(SPECTRA.values()))
    rate = panels.SummaryMetric("result/tar_at_far_1")
    columns = [panels.ParallelCoordinatesPlotColumn(panels.Config(key)) for key in CONFIG_KEYS]
    columns.append(panels.ParallelCoordinatesPlotColumn(rate))
    sections: dict[str, list[Any]] = {
        "Results": [
            *(panels.BarPlot(title=title, metrics=[f"result/{key}"]) for key, title in RESULT_TITLES.items()),
            panels.WeavePanelSummaryTable(table_name=TABLE_KEY),
        ],
        "Curves": [_build_chart(key, *labels) for key, labels in CHARTS.items()],
        "Cluster health": [
            _build_epoch_plot("Linked identities", "clusters"),
            _build_epoch_plot("Coverage", "coverage"),
            _build_epoch_plot("Stability", "stability"),
            _build_epoch_plot("Purity and link precision", "purity", "link_precision"),
            _build_epoch_plot("Radius", *(f"radius/{spectrum}" for spectrum in spectra)),
            _build_epoch_plot("Collapsed refreshes", "kept_labels"),
        ],
        "Training": [
            _build_epoch_plot("Loss", "loss"),
            _build_epoch_plot("Validation EER", "val/eer"),
            _build_epoch_plot("Validation rank 1", "val/rank1"),
            _build_epoch_plot("Images a second", "embed_images_per_s", "train_images_per_s"),
        ],
        "Sweep": [
            panels.ParallelCoordinatesPlot(title="Settings", columns=columns),
            *(panels.ScatterPlot(title=f"By {key}", x=panels.Config(key), y=rate) for key in CONFIG_KEYS[4:6]),
        ],
    }
    open_sections = [
        Section(name=name, panels=section_panels, is_open=True) for name, section_panels in sections.items()
    ]
    return Workspace(entity=entity, project=project, name="crossface", sections=open_sections)


def _build_epoch_plot(title: str, *keys: str) -> panels.LinePlot:
    return panels.LinePlot(title=title, x="per_epoch/epoch", y=[f"per_epoch/{key}" for key in keys], title_x="Epoch")


def _build_chart(key: str, title: str, x_label: str) -> panels.CustomChart:
    """Return a panel with the chart spec that `wandb.plot.line_series` logs under `key`."""
    chart = wandb.plot.line_series([0], [[0]], title=title, xname=x_label).spec
    chart.key = key
    return panels.CustomChart(
        query={"summaryTable": {"tableKey": chart.table_key}},
        chart_name=chart.spec_name,
        chart_fields=chart.fields,
        chart_strings=chart.string_fields,
    )


def save_dashboard(entity: str | None, project: str) -> str:
    """Add the workspace to `project` as a new saved view.

    Args:
        entity: W&B user or team; None for the account's default.
        project: W&B project name.

    Returns:
        The URL of the view.

    Raises:
        CrossfaceError: If there is no login or no entity, or W&B rejects the request.
    """
    try:
        if not wandb.login(prompt=False, verify=False):
            raise CrossfaceError("The dashboard is made on W&B's service, so it needs a login. Run `wandb login`.")
        if not (entity := entity or wandb.Api().default_entity):
            raise CrossfaceError("This W&B account has no default entity. Give --entity.")
        return str(build_workspace(entity, project).save().url)
    except (wandb.Error, ValueError) as error:
        raise CrossfaceError(f"W&B did not save the dashboard: {error}") from error
