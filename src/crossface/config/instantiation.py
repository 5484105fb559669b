"""Building the callbacks, optimizer class and scheduler that a config names with `_target_`."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from crossface.errors import CrossfaceError
from crossface.training.optimization import OptimizerConfig, SchedulerSpec

if TYPE_CHECKING:
    from lightning.pytorch import Callback
    from torch.optim import Optimizer


def instantiate_callbacks(section: Mapping[str, Mapping[str, Any] | None] | None) -> list[Callback]:
    """Build each entry of the `callbacks` `section` that is not null. Raises CrossfaceError if one is invalid."""
    return [_instantiate(f"callbacks.{name}", node) for name, node in (section or {}).items() if node is not None]


def get_optimizer_class(config: OptimizerConfig) -> Callable[..., Optimizer] | None:
    """Return the class of `optimizer._target_`, or None if there is none. Raises CrossfaceError if it is invalid."""
    target = (config.model_extra or {}).get("_target_")
    return _instantiate("optimizer", {"_target_": target, "_partial_": True}) if target else None


def instantiate_scheduler(section: Mapping[str, Any] | None) -> SchedulerSpec | None:
    """Return the spec of the `scheduler` `section`, or None if it is empty. Raises CrossfaceError if it is invalid."""
    if not section:
        return None
    node = dict(section)
    interval, monitor = node.pop("interval", "epoch"), node.pop("monitor", None)
    if interval not in ("epoch", "step"):
        raise CrossfaceError(f"scheduler.interval must be epoch or step (got {interval!r}).")
    return SchedulerSpec(_instantiate("scheduler", node | {"_partial_": True}), interval, monitor)


def _instantiate(key: str, node: Mapping[str, Any]) -> Any:
    if "_target_" not in node:
        raise CrossfaceError(f"{key} names no class. Add +{key}._target_=MODULE.CLASS.")
    try:
        return instantiate(dict(node), _convert_="all")
    except InstantiationException as error:
        raise CrossfaceError(f"{key}: cannot build {node['_target_']}: {error.__cause__ or error}") from error
