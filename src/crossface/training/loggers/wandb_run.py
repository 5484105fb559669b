"""The lifecycle of a job's W&B run: online if possible, offline otherwise, and never a login prompt."""

import logging
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crossface.training.loggers.wandb_attempts import Attempt, find_attempts
from crossface.training.loggers.wandb_config import redact_config

if TYPE_CHECKING:
    from wandb import Run

log = logging.getLogger(__name__)

DEFAULT_PROJECT = "crossface"
EPOCH_KEY = "per_epoch/epoch"
DEFAULT_TIMEOUTS: dict[str, Any] = {"init_timeout": 15.0, "finish_timeout": 300.0}  # seconds, unless in the environment
ERROR_REPORTING_VARIABLE = "WANDB_ERROR_REPORTING"  # its reports hold tracebacks, and so paths
# Without WANDB_PROGRAM, the `wandb` script sends its own absolute path.
SYNC_COMMAND = f"{ERROR_REPORTING_VARIABLE}=false WANDB_PROGRAM=crossface wandb sync"

# By default W&B sends the host name, the program or notebook, the command line, the console output and the git state.
# An empty string overrides a value that W&B has detected; None would not.
PRIVACY_SETTINGS: dict[str, Any] = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "disable_job_creation": True,
    "git_commit": "",
    "git_remote_url": "",
    "host": "",
    "label_disable": True,
    "program": "crossface",
    "sagemaker_disable": True,
    "save_code": False,
    # No setting without the `x_` prefix stops these uploads. If W&B renames one, `wandb.Settings` raises.
    "x_disable_meta": True,
    "x_save_requirements": False,
}


@contextmanager
def open_wandb_run(run_directory: Path, run_id: str, config: dict[str, Any], **init_options: Any) -> Iterator[Run]:
    """Start or resume a W&B run, and finish it with exit code 1 if the block raises, else 0.

    The run is offline if there is no login, if the server refuses it or does not answer within `init_timeout`,
    or if an earlier offline attempt has not been synced. Other W&B runs of this process stay open.

    Args:
        run_directory: The directory in which W&B creates `wandb/`.
        run_id: The W&B run ID, which all attempts of a resumed run share.
        config: The resolved run config. W&B receives what `redact_config` keeps.
        **init_options: `project`, `entity`, `name` and `group` for `wandb.init`.

    Yields:
        The run. It does not become the global `wandb.run`.
    """
    with _open_session():
        run = _start_run(run_directory, run_id, init_options)
        exit_code = 1
        try:
            _disable_table_artifacts(run)
            run.config.update(redact_config(config), allow_val_change=True)
            run.define_metric("*", step_metric="trainer/global_step")
            run.define_metric("per_epoch/*", step_metric=EPOCH_KEY)
            if run.offline:
                # Given the parent of all attempts, `wandb sync` uploads the unsynced ones in chronological order.
                sync_path = shlex.quote(str(Path(run.sync_dir).parent))
                log.info("W&B is offline. To upload this run later: %s %s", SYNC_COMMAND, sync_path)
            elif not run.disabled:
                log.info("W&B: %s", run.url)
            yield run
            exit_code = 0
        finally:
            try:
                run.finish(exit_code)
            except TimeoutError:
                timeout = run.settings.finish_timeout
                log.warning("W&B did not finish uploading in %g seconds; its run is incomplete.", timeout)
            if run.offline:
                Attempt(Path(run.sync_dir)).mark_finished()


def _disable_table_artifacts(run: Run) -> None:
    """Make `run.log` upload tables, and those of charts, as run files only.

    W&B also logs an artifact for each table that is not yet bound to the run. The artifact's manifest holds the path
    of a staged file in the user's home directory, and creating it raises if the server is down.
    """
    import wandb

    log_row = run.log

    def log_with_bound_tables(data: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        for key, value in data.items():
            table = value.table if isinstance(value, wandb.plot.CustomChart) else value
            if isinstance(table, wandb.Table) and not table.is_bound():
                table.bind_to_run(run, key, run.step)
        log_row(data, *args, **kwargs)

    run.log = log_with_bound_tables  # type: ignore[method-assign]


@contextmanager
def _open_session() -> Iterator[None]:
    """Disable error reporting for the block, then stop W&B's service process unless the caller is using it."""
    error_reporting = os.environ.get(ERROR_REPORTING_VARIABLE)
    os.environ[ERROR_REPORTING_VARIABLE] = "false"
    try:
        import wandb  # slow, and only logger=wandb needs it

        owns_service = "WANDB_SERVICE" not in os.environ  # set while the service runs
        wandb.setup(wandb.Settings(silent=True) if owns_service else None)  # or `wandb.login` queries the server
        try:
            yield
        finally:
            if owns_service and wandb.run is None:
                wandb.teardown()
    finally:
        if error_reporting is None:
            os.environ.pop(ERROR_REPORTING_VARIABLE, None)
        else:
            os.environ[ERROR_REPORTING_VARIABLE] = error_reporting


def _start_run(run_directory: Path, run_id: str, init_options: dict[str, Any]) -> Run:
    import wandb

    session = wandb.setup()
    # Without a project, W&B would name one after the git repository's directory.
    project = init_options.get("project") or session.settings.project or DEFAULT_PROJECT
    timeouts = {key: value for key, value in DEFAULT_TIMEOUTS.items() if f"WANDB_{key.upper()}" not in os.environ}
    settings = wandb.Settings(silent=True, finish_timeout_raises=True, **PRIVACY_SETTINGS | timeouts)

    def init_run(mode: Any) -> Run:
        # An offline run records `resume`, so that `wandb sync` appends to the history instead of overwriting it.
        options: dict[str, Any] = init_options | {"project": project, "mode": mode}
        return wandb.init(
            dir=run_directory, id=run_id, resume="allow", reinit="create_new", settings=settings, **options
        )

    mode = os.environ.get("WANDB_MODE") or session.settings.mode  # a session reads the environment only once
    if mode in ("offline", "dryrun", "disabled"):
        return init_run(mode)
    if any(attempt.is_awaiting_sync and not attempt.needs_replay for attempt in find_attempts(run_directory, run_id)):
        # Synced after this attempt, the earlier one would overwrite the run's summary and exit status.
        log.info("An earlier attempt of this run has not been synced to W&B, so this one is offline too.")
        return init_run("offline")
    try:
        # `wandb.login` reports no login whenever the caller has a run open.
        if wandb.login(prompt=False, verify=False) if wandb.run is None else not wandb.run.offline:
            return init_run(mode)
    except (wandb.Error, TimeoutError) as error:
        log.warning("W&B cannot log online: %s", error)
    return init_run("offline")
