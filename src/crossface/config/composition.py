"""Composing a run's config with Hydra, for the command line and for Python alike."""

import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from crossface.config.overrides import get_override_key, get_override_paths, get_swept_keys, quote_paths
from crossface.config.stored import add_run_data, register_resumed_config
from crossface.errors import CrossfaceError, format_examples
from crossface.plugins import Kind, list_components
from crossface.runs.directory import get_run_directory

CONFIG_MODULE = "crossface.conf"
HYDRA_VERSION = "1.3"
# For each group whose choice may be a plug-in: its kind, the key that holds its name, and its other default keys.
PLUGIN_GROUPS: dict[str, tuple[Kind, str, dict[str, Any]]] = {
    "attention": ("attention", "name", {}),
    "augmentation": ("augmentation", "name", {}),
    "backbone": ("backbone", "family", {"weights": None}),
    "clusterer": ("clusterer", "name", {}),
    "data": ("reader", "name", {"root": None}),
    "head": ("head", "name", {}),
    "labeler": ("labeler", "name", {}),
    "loss": ("loss", "name", {}),
    "matcher": ("matcher", "name", {}),
    "sampler": ("sampler", "name", {}),
}


def load_config(overrides: Iterable[str] | str = (), config_directory: str | Path | None = None) -> DictConfig:
    """Compose the config that the commands would, for `crossface.train` and `crossface.evaluate`.

    Args:
        overrides: Hydra overrides, such as `["data=manifest", "data.root=DIR"]`, or one string as typed in a shell.
        config_directory: A directory of further choices and experiments, as for `--config-dir`.

    Returns:
        The config, whose values may be read and changed. `provenance` holds the overrides and `hydra.run.dir`.

    Raises:
        CrossfaceError: An override is malformed, or names an unknown key or choice.
    """
    overrides = shlex.split(overrides) if isinstance(overrides, str) else list(overrides)
    config_name, applied = select_primary_config(overrides, is_sweep=False)
    applied = quote_paths(applied)
    if config_directory is not None:
        if not (directory := Path(config_directory).expanduser().absolute()).is_dir():
            raise CrossfaceError(f"config_directory={config_directory} is not a directory.")
        applied.append(f'hydra.searchpath=["file://{directory}"]')

    def compose_config() -> DictConfig:
        state = GlobalHydra.instance()
        callers_hydra, state.hydra = state.hydra, None  # the caller may be a Hydra application
        try:
            with hydra.initialize_config_module(CONFIG_MODULE, version_base=HYDRA_VERSION):
                return hydra.compose(config_name, applied, return_hydra_config=True)
        finally:
            GlobalHydra.instance().hydra = callers_hydra

    config = call_hydra(compose_config, overrides)
    with open_dict(config):
        unresolved: Any = OmegaConf.to_container(config.pop("hydra").run)
        config.provenance = {"overrides": [_escape(override) for override in overrides], "run_dir": unresolved["dir"]}
    return config


def select_primary_config(overrides: Sequence[str], is_sweep: bool) -> tuple[str, list[str]]:
    """Return the name of the primary config and the unquoted overrides to apply, given `resume=` and `weights=`.

    Raises:
        CrossfaceError: The run that they name cannot be used in that way.
    """
    if resumed := get_override_paths(overrides, "resume", is_sweep):
        if is_sweep:
            raise CrossfaceError("resume= continues one run. Leave out -m, and give the directory of one job.")
        return register_resumed_config(get_run_directory(resumed[0]), overrides)
    overrides = add_run_data(overrides, is_sweep)
    if is_sweep and {"data", "experiment"} & get_swept_keys(overrides):
        # Hydra first composes without the swept choices, and the default data has no `root`.
        overrides = ["++" + override if override.startswith("data.root=") else override for override in overrides]
    return "run", overrides


def call_hydra[Result](function: Callable[[], Result], overrides: Sequence[str]) -> Result:
    """Call `function`, which composes `overrides`, and retry after registering a config for each plug-in they choose.

    Raises:
        CrossfaceError: In place of any error of Hydra or OmegaConf.
    """
    while True:
        try:
            return function()
        except (HydraException, OmegaConfBaseException) as error:
            if not (isinstance(error, MissingConfigException) and _register_plugin_config(error, overrides)):
                raise CrossfaceError(_explain_error(error)) from error


def _register_plugin_config(error: MissingConfigException, overrides: Sequence[str]) -> bool:
    """Return whether the missing choice may be a plug-in, which then has a config."""
    group, _, name = str(error.missing_cfg_file).partition("/")
    if group not in PLUGIN_GROUPS or not name.replace("-", "_").isidentifier():
        return False
    kind, name_key, defaults = PLUGIN_GROUPS[group]
    if name not in list_components(kind) and not {"plugins", "experiment"} & set(map(get_override_key, overrides)):
        return False
    ConfigStore.instance().store(group=group, name=name, node={name_key: name, **defaults})
    return True


def _explain_error(error: Exception) -> str:
    """Shorten Hydra's message. For a mistyped key, its advice to add the key would not help."""
    if launcher := re.fullmatch("hydra/launcher/(joblib|submitit).*", getattr(error, "missing_cfg_file", None) or ""):
        return f"That launcher is not installed: pip install hydra-{launcher[1]}-launcher."
    message = str(error).partition("\nConfig search path")[0].strip()
    section, key = getattr(error.__cause__, "parent_node", None), getattr(error.__cause__, "key", None)
    if not (isinstance(section, DictConfig) and isinstance(key, str) and message.startswith("Could not override")):
        return message
    known_keys = list(map(str, section))
    advice = f"That section has {format_examples(known_keys, 30) or 'no keys'}."
    if similar_keys := get_close_matches(key, known_keys, n=1):
        advice = f"Did you mean {similar_keys[0]} for {key}?"
    return f"{message.splitlines()[0]} There is no such key. {advice} A new key, as for a plug-in, starts with +."


def _escape(text: str) -> str:
    return text.replace("${", r"\${")
