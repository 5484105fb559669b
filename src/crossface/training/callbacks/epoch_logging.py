"""The callback that logs each epoch's record."""

import logging

from lightning.pytorch import Callback, LightningModule, Trainer

from crossface.training.callbacks.history import HistoryCallback
from crossface.training.loggers.factory import log_values

log = logging.getLogger(__name__)


class EpochLoggingCallback(Callback):
    """Logs the latest record of `history`, which must precede it: as one line, and as the logger's `per_epoch/*`."""

    def __init__(self, history: HistoryCallback) -> None:
        self.history = history

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.is_global_zero:
            return
        record, image_count = self.history.epochs[-1], len(self.history.labels[-1])
        fields = [f"{record['clusters']} identities", f"{record['images_used']} of {image_count} images"]
        fields += [f"{key} {record[key]:.2f}" for key in ("stability", "purity") if key in record]
        if record["radius"]:
            fields.append("radius " + "/".join(f"{radius:.2f}" for radius in record["radius"].values()))
        fields.append(f"loss {record['loss']:.3f}")
        if "val" in record:
            fields.append(f"val EER {100 * record['val']['eer']:.1f}%")
        log.info("Epoch %d: %s, %.1f s", record["epoch"], ", ".join(fields), record["seconds"])
        log_values(trainer.logger, {"per_epoch": record}, trainer.global_step)
