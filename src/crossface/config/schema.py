"""The schema of a run's config. Each section's own class lives beside the code that uses it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat

from crossface.data.faces.alignment import CropConfig
from crossface.data.hub import HUB_SCHEME
from crossface.data.loading import normalize_data_config
from crossface.errors import CrossfaceError
from crossface.evaluation.protocols import Pooling
from crossface.evaluation.units import Unit
from crossface.labeling.frame_selection import SelectionConfig
from crossface.labeling.labels import Mode
from crossface.labeling.pseudo_labels import ClusteringConfig
from crossface.networks.regions import RegionsConfig
from crossface.plugins import BUILT_IN
from crossface.recognition.heads.head_fit import TemplateConfig
from crossface.reporting.config import ReportConfig
from crossface.runtime.files import make_absolute
from crossface.subspace.config import BaselineConfig, CascadeConfig, SubspaceConfig
from crossface.training.augmentation import AugmentConfig
from crossface.training.interpolation import RetainConfig
from crossface.training.loggers.factory import LoggerConfig
from crossface.training.losses.memory_bank import BankConfig
from crossface.training.losses.objective import LossConfig
from crossface.training.optimization import OptimizerConfig
from crossface.training.trainer import TrainerConfig
from crossface.training.validation_metrics import ValidationMetric
from crossface.validation import ConfigModel, wrap_validation_errors


class EvaluationConfig(ConfigModel):
    """The `evaluation` section."""

    split: Literal["test", "val"]
    unit: Unit = "image"
    pooling: Pooling
    shares: list[PositiveFloat] | None = None
    before_training: bool
    reject_collapse: bool = True


class ModelConfig(ConfigModel):
    """The `model` section."""

    embedding_size: int | None
    template_size: Annotated[int, Field(ge=1, le=8192)] | Literal["auto"] | None


class RunConfig(ConfigModel):
    """A whole config. `conf/` has the keys' descriptions and defaults; the defaults here serve stored runs."""

    data: dict[str, Any]
    backbone: dict[str, Any]
    attention: dict[str, Any]
    regions: RegionsConfig = RegionsConfig()
    method: Literal["mpa", "cascade", "rs_pls", "rs_cca"]
    mode: Mode
    recipe: str
    model: ModelConfig
    crop: CropConfig
    selection: SelectionConfig = SelectionConfig()
    labeler: dict[str, Any] = BUILT_IN
    clustering: ClusteringConfig
    clusterer: dict[str, Any]
    matcher: dict[str, Any]
    loss: dict[str, Any]
    losses: dict[str, LossConfig] = {}  # noqa: RUF012  (pydantic copies it)
    bank: BankConfig
    optimizer: OptimizerConfig
    scheduler: dict[str, Any] | None = None
    sampler: dict[str, Any] = BUILT_IN
    augment: AugmentConfig
    augmentation: dict[str, Any] = BUILT_IN
    head: dict[str, Any] = BUILT_IN
    template: TemplateConfig
    retain: RetainConfig = RetainConfig()
    subspace: SubspaceConfig | None = None  # a network's stored config has none of these three
    cascade: CascadeConfig | None = None
    baseline: BaselineConfig | None = None
    evaluation: EvaluationConfig
    trainer: TrainerConfig
    callbacks: dict[str, dict[str, Any] | None] | None = None
    logger: LoggerConfig
    report: ReportConfig
    objective_metric: ValidationMetric = "val/eer"
    plugins: list[str]
    seed: int = Field(ge=0, lt=2**32)
    weights: str | list[str] | None
    freeze_visible: bool = False
    freeze_network: bool = False
    resume: str | None
    strict: bool

    @property
    def weight_paths(self) -> list[Path]:
        """The runs or model files of `weights`."""
        return list(map(Path, [self.weights] if isinstance(self.weights, str) else self.weights or []))


def validate_config(values: Mapping[str, Any]) -> RunConfig:
    """Return `values` as a `RunConfig` with absolute paths, so that its stored copy works from any directory.

    Raises:
        CrossfaceError: A key is unknown or missing, or a value is invalid.
    """
    with wrap_validation_errors():
        config = RunConfig(**values)
    if config.method == "mpa" and config.crop.shape[1] != config.crop.size:
        raise CrossfaceError("crop.width: the network takes a square crop. Give crop.size alone.")
    if config.method != "mpa" and not config.crop.grey:
        raise CrossfaceError(f"crop.grey: method={config.method} takes grey crops.")
    if config.freeze_network and config.freeze_visible:
        raise CrossfaceError("freeze_visible=true keeps the template, so freeze_network=true leaves nothing to fit.")
    paths = {"data": normalize_data_config(config.data), "weights": config.weights and make_absolute(config.weights)}
    return config.model_copy(update=paths | {"backbone": _resolve_backbone(config)})


def _resolve_backbone(config: RunConfig) -> dict[str, Any]:
    """Return the `backbone` section with an absolute path, and with the `output` of a recognizer chosen."""
    backbone = dict(config.backbone)
    if (weights := backbone.get("weights")) not in (None, "pretrained") and not str(weights).startswith(HUB_SCHEME):
        backbone["weights"] = make_absolute(backbone["weights"])
    if backbone.get("family") == "recognizer":
        backbone["output"] = backbone.get("output") or ("embedding" if config.freeze_visible else "feature_map")
        has_new_layers = config.attention.get("name") != "none" or config.model.embedding_size or config.regions.windows
        if config.freeze_visible and not config.weights and has_new_layers:
            raise CrossfaceError(
                "freeze_visible=true keeps the recognizer's own embeddings, so it takes attention=none, "
                "regions=none and model.embedding_size=null."
            )
    return backbone
