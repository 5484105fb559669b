"""A composed config as plain values, with where and how its job runs."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from hydra.core.utils import setup_globals
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from crossface.defaults import read_defaults
from crossface.errors import CrossfaceError
from crossface.runs.directory import get_run_directory


@dataclass(frozen=True)
class JobSpec:
    """The input of a pipeline.

    Attributes:
        values: The resolved config, not yet validated.
        overrides: What the user typed. Those that have no effect are an error.
        run_directory: Where the job writes.
        sweep_id: Identifies the launch of the sweep that the job belongs to.
        needs_objective: Whether a sweeper optimizes the job's `objective_metric`.
    """

    values: dict[str, Any]
    overrides: list[str]
    run_directory: Path
    sweep_id: str | None = None
    needs_objective: bool = False

    @classmethod
    def from_config(cls, config: Mapping[Any, Any], output_directory: str | Path | None) -> Self:
        """Build the spec of `config`, as `load_config` returns it. `output_directory` replaces its `hydra.run.dir`.

        Raises:
            CrossfaceError: A value is missing, or `output_directory` is not the directory of `resume`.
        """
        if not isinstance(config, Mapping):
            raise CrossfaceError(f"config must come from crossface.load_config (got a {type(config).__name__}).")
        setup_globals()  # registers `${now:}`
        default_directory = read_defaults("launch")["hydra"]["run"]["dir"]
        values = resolve_config({"provenance": {}, **_copy_unresolved(config), "default_dir": default_directory})
        provenance, default_directory = values.pop("provenance"), values.pop("default_dir")
        directory = Path(output_directory or provenance.get("run_dir", default_directory)).expanduser().absolute()
        if values.get("resume"):
            resumed = get_run_directory(Path(values["resume"]).expanduser().absolute())
            if output_directory and resumed.resolve() != directory.resolve():
                raise CrossfaceError(f"resume={resumed} continues in that directory. Drop output_directory.")
            directory = resumed
        return cls(values, provenance.get("overrides", []), directory)


def resolve_config(config: Mapping[Any, Any]) -> dict[str, Any]:
    """Return `config` as plain values, with its interpolations resolved. Raises CrossfaceError for a missing value."""
    try:
        node = config if OmegaConf.is_config(config) else OmegaConf.create(dict(config))
        values = OmegaConf.to_container(node, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise CrossfaceError(str(error)) from error
    return json.loads(json.dumps(values, default=str))  # a Path that the user assigned becomes a string


def _copy_unresolved(config: Mapping[Any, Any]) -> Any:
    """A copy has no resolver cache, so `${now:}` gives each job its own directory."""
    return OmegaConf.to_container(config) if OmegaConf.is_config(config) else config
