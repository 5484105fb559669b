"""The callback that scores the initial network."""

from collections.abc import Callable
from typing import Any, cast

from lightning.pytorch import Callback, LightningModule, Trainer

from crossface.recognition.model import Model
from crossface.training.loggers.factory import log_values
from crossface.training.module import CrossSpectralModule


class BeforeTrainingCallback(Callback):
    """Scores the initial network with a template fitted to the first labels, so that later gains are training's own.

    Args:
        score_model: Returns each protocol's metrics for a model. Only rank 0 calls it.

    Attributes:
        metrics: What `score_model` returned, in this attempt or before the checkpoint.
        validation_metrics: Likewise, the same model's metrics on the validation protocol, if there is one.
    """

    def __init__(self, score_model: Callable[[Model], dict[str, Any]]) -> None:
        self.score_model = score_model
        self.metrics: dict[str, Any] | None = None
        self.validation_metrics: dict[str, Any] | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.global_step == 0:
            module = cast(CrossSpectralModule, pl_module)
            model = module.fit_template()
            if trainer.is_global_zero:
                self.metrics = self.score_model(model)
                log_values(trainer.logger, {"before_training": self.metrics}, 0)
                if module.datamodule.validation_protocols:
                    self.validation_metrics = module.datamodule.score_validation(model)

    def state_dict(self) -> dict[str, Any]:
        return {"metrics": self.metrics, "validation_metrics": self.validation_metrics}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.metrics, self.validation_metrics = state_dict["metrics"], state_dict["validation_metrics"]
