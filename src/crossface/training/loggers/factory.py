"""The Lightning logger of a run: W&B, TensorBoard or none."""

from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, override

import pandas as pd
from lightning.pytorch.loggers import Logger, TensorBoardLogger, WandbLogger

from crossface.errors import CrossfaceError
from crossface.training.loggers.wandb_attempts import Attempt, find_attempts
from crossface.training.loggers.wandb_config import redact_config
from crossface.training.loggers.wandb_run import EPOCH_KEY, open_wandb_run
from crossface.validation import ConfigModel

if TYPE_CHECKING:
    from wandb import Run


class LoggerConfig(ConfigModel):
    """The `logger` config group. Every key but `kind` applies to W&B only."""

    kind: Literal["wandb", "tensorboard", "none"]
    project: str | None = None
    entity: str | None = None
    name: str | None = None
    group: str | None = None
    upload_report: bool = False


class ResumableWandbLogger(WandbLogger):
    """A `WandbLogger` that logs each epoch once over all attempts of a run, and redacts hyperparameters.

    A kill between logging an epoch and checkpointing it makes the next attempt repeat that epoch, whose second row
    is dropped. A killed offline attempt is logged again and removed. An online attempt also sends the epochs that a
    kill kept an earlier one from uploading.

    Args:
        run: The open W&B run, online or offline.
        run_directory: The directory whose `wandb/` holds the attempts.
        earlier_attempts: Those that precede `run`, in chronological order.
    """

    def __init__(self, run: Run, run_directory: Path, earlier_attempts: Sequence[Attempt]) -> None:
        super().__init__(experiment=run, save_dir=run_directory)
        self._attempt = Attempt(Path(run.sync_dir))
        killed_attempts = [attempt for attempt in earlier_attempts if attempt.needs_replay]
        kept_attempts = [attempt for attempt in earlier_attempts if attempt not in killed_attempts]
        epoch_rows = [row for attempt in kept_attempts for row in attempt.read_rows() if EPOCH_KEY in row[0]]
        last_local_epoch = max((metrics[EPOCH_KEY] for metrics, _ in epoch_rows), default=-1)
        self._last_epoch: float = last_local_epoch if run.offline else run.summary.get(EPOCH_KEY, -1)
        for metrics, step in epoch_rows + [row for attempt in killed_attempts for row in attempt.read_rows()]:
            self.log_metrics(metrics, step)
        for attempt in killed_attempts:
            attempt.remove()

    @override
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Log `metrics` at `step`, unless they are the row of an epoch that has been logged."""
        if EPOCH_KEY in metrics:
            if metrics[EPOCH_KEY] <= self._last_epoch:
                return
            self._last_epoch = metrics[EPOCH_KEY]
        if numbers := {key: value for key, value in metrics.items() if isinstance(value, int | float)}:  # no media
            self._attempt.append_row((numbers, step))
        super().log_metrics(metrics, step)

    @override
    def log_hyperparams(self, params: dict[str, Any] | Namespace) -> None:
        """Add the part of `params` that `redact_config` keeps to the run's config."""
        super().log_hyperparams(redact_config(vars(params) if isinstance(params, Namespace) else params))


@contextmanager
def open_logger(
    config: LoggerConfig, directory: Path, run_id: str, run_config_dict: dict[str, Any]
) -> Iterator[Logger | None]:
    """Open the logger that `config.kind` selects, and close it when the block ends.

    Args:
        config: The `logger` config group.
        directory: The run directory, in which the logger creates `wandb/` or `tensorboard/`.
        run_id: The W&B run ID, which all attempts of a resumed run share.
        run_config_dict: The resolved run config. W&B receives what `redact_config` keeps.

    Yields:
        The logger, or None for `logger=none`.

    Raises:
        CrossfaceError: `config.kind` is "tensorboard" and TensorBoard is not installed.
    """
    if config.kind == "wandb":
        init_options = config.model_dump(exclude={"kind", "upload_report"})
        attempts = find_attempts(directory, run_id)  # before this one starts
        with open_wandb_run(directory, run_id, run_config_dict, **init_options) as run:
            yield WandbLogger(experiment=run) if run.disabled else ResumableWandbLogger(run, directory, attempts)
    elif config.kind == "tensorboard":
        try:
            logger = TensorBoardLogger(directory, name="tensorboard", version="", default_hp_metric=False)
        except ModuleNotFoundError as error:
            raise CrossfaceError("logger=tensorboard needs TensorBoard: pip install tensorboard.") from error
        try:
            yield logger
        finally:
            logger.experiment.close()
    else:
        yield None


def get_wandb_run(logger: Logger | None) -> Any:
    """Return the `wandb.Run` of `logger`, or None if it is not a W&B logger."""
    return logger.experiment if isinstance(logger, WandbLogger) else None


def log_values(logger: Logger | None, values: dict[str, Any], step: int | None = None) -> None:
    """Log the numbers and booleans of a nested dict as floats, under keys such as `test/all/auc`.

    Args:
        logger: The logger; with None, nothing is logged.
        values: The nested dict. Its strings and lists are skipped.
        step: The trainer's global step, or None outside training.
    """
    if logger is not None:
        columns = pd.json_normalize(values, sep="/").select_dtypes(["number", "bool"])
        logger.log_metrics({str(key): float(column.iloc[0]) for key, column in columns.items()}, step)
