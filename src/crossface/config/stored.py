"""The config that a job takes from an earlier run: its `data` for `weights=`, or all of it for `resume=`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore

from crossface.config.overrides import get_override_key, get_override_paths
from crossface.errors import CrossfaceError, format_examples
from crossface.runs.directory import CONFIG_FILE, get_run_directory, read_command, read_config

RUN_DATA_OVERRIDE = "data=of_run"
RESUME_PREFIXES = (
    *("resume", "strict", "trainer.", "callbacks", "logger.", "report.", "objective_metric"),
    "evaluation.reject_collapse",
    *("data.root", "data.detector", "hydra."),
)


def add_run_data(overrides: Sequence[str], is_sweep: bool) -> list[str]:
    """Return `overrides`, preceded by the data of the first run of `weights=` if they choose no data themselves.

    Raises:
        CrossfaceError: That run is a model file with no config beside it.
    """
    runs = get_override_paths(overrides, "weights", is_sweep)
    if not runs or {"data", "experiment"} & set(map(get_override_key, overrides)):
        return _inherit_split_method(overrides, runs)
    run_directory = get_run_directory(runs[0])
    if not (run_directory / CONFIG_FILE).is_file():
        if runs[0].is_file() or any(run_directory.glob("*.safetensors")):
            raise CrossfaceError(f"{runs[0]} has no {CONFIG_FILE} beside it. Say which data to use, with data=.")
        return list(overrides)
    ConfigStore.instance().store(group="data", name="of_run", node=read_config(run_directory)["data"])
    return [RUN_DATA_OVERRIDE, *overrides]


def _inherit_split_method(overrides: Sequence[str], runs: Sequence[Path]) -> list[str]:
    """Keep `data=folders` on the rank split of `runs`: the default would test some of their training subjects."""
    if "data=folders" in overrides and "data.split_method" not in map(get_override_key, overrides):
        directories = (directory for directory in map(get_run_directory, runs) if (directory / CONFIG_FILE).is_file())
        sections = (read_config(directory)["data"] for directory in directories)
        if any(data["name"] == "folders" and data.get("split_method", "rank") == "rank" for data in sections):
            return [*overrides, "data.split_method=rank"]
    return list(overrides)


def register_resumed_config(run_directory: Path, overrides: Sequence[str]) -> tuple[str, list[str]]:
    """Register the config stored in `run_directory` with Hydra, and return its name and the `overrides` to apply.

    Raises:
        CrossfaceError: The directory holds no training run, or an override is new and outside RESUME_PREFIXES.
    """
    config = read_config(run_directory)
    provenance = config.pop("provenance")
    if provenance["command"] != "train":
        raise CrossfaceError(f"{run_directory} holds an evaluation, and only training can be resumed.")
    # A run stored with model format 1 followed the paper's recipe, which supplies the keys that it lacks.
    defaults: list[Any] = [] if "template" in config else [{"recipe": "paper"}]
    # Before these keys existed, both steps ran with DBSCAN and no EPS.
    is_adaptive = config["clustering"]["eps"] is None and config["clusterer"] == {"name": "dbscan"}
    config["clustering"] = dict.fromkeys(("group_frames", "merge_identities"), is_adaptive) | config["clustering"]
    ConfigStore.instance().store(name="resumed", node={"defaults": [*defaults, "launch", "_self_"], **config})
    return "resumed", _select_resume_overrides(overrides, provenance["overrides"], run_directory)


def get_restart_command(run_directory: Path, overrides: Sequence[str]) -> tuple[str, list[str]] | None:
    """Return the working directory and arguments of a run that stopped before it stored a config, or else None."""
    if (command := read_command(run_directory)) is None:
        return None
    selected = _select_resume_overrides(overrides, command["overrides"], run_directory.absolute())
    changes = [override for override in selected if get_override_key(override) != "resume"]
    changed_keys = set(map(get_override_key, changes))
    original = [
        override
        for override in command["overrides"]
        if get_override_key(override) not in changed_keys and override != RUN_DATA_OVERRIDE
    ]
    return command["cwd"], [*original, *changes, *command["flags"]]


def _select_resume_overrides(overrides: Sequence[str], original: Sequence[str], run_directory: Path) -> list[str]:
    """Return `run_directory` as the output, and the `overrides` that may change. Others may repeat `original` ones."""
    mutable = [override for override in overrides if get_override_key(override).startswith(RESUME_PREFIXES)]
    if rejected := [override for override in overrides if override not in (*mutable, *original)]:
        raise CrossfaceError(
            "A resumed run keeps its config, apart from trainer.*, callbacks.*, logger.*, report.*, objective_metric, "
            f"evaluation.reject_collapse, data.root and data.detector: drop {format_examples(rejected)}. "
            "To start from its model with another config, use weights=RUN."
        )
    # The stored config already has what these added, and it has no config groups to choose from.
    applied = [
        override for override in original if override.startswith("+") or get_override_key(override) == "callbacks"
    ]
    changes = [override for override in mutable if override not in applied]
    return [f"hydra.run.dir={run_directory}", *(o for o in changes if get_override_key(o) != "hydra.run.dir")]
