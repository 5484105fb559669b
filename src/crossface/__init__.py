"""Match infrared faces to visible ones."""

from importlib import import_module
from os import PathLike
from typing import TYPE_CHECKING, Any

from crossface.errors import CrossfaceError
from crossface.plugins import register
from crossface.runtime.gc import suspend_gc
from crossface.runtime.lazy_exports import import_attribute

if TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import Path

    from crossface.config.composition import load_config
    from crossface.pipelines.evaluate import evaluate
    from crossface.pipelines.train import train
    from crossface.recognition.gallery import Gallery
    from crossface.recognition.model import Matcher, Model
    from crossface.recognition.templates import Templates

__all__ = ["CrossfaceError", "Templates", "evaluate", "load", "load_config", "open_gallery", "register", "train"]

# These import torch, Lightning or Hydra, which takes seconds, so they are imported on first use.
_LAZY_NAMES = {
    "load_config": "config.composition",
    "train": "pipelines.train",
    "evaluate": "pipelines.evaluate",
    "Templates": "recognition.templates",
}
_LAZY_PACKAGES = ("clustering", "data", "evaluation", "reporting", "subspace", "training")


@suspend_gc()
def __getattr__(name: str) -> Any:
    if name in _LAZY_PACKAGES:
        return import_module(f"crossface.{name}")
    return import_attribute(__name__, _LAZY_NAMES, name)


def __dir__() -> list[str]:
    return [*__all__, *_LAZY_PACKAGES]


@suspend_gc()
def load(
    run: str | Path | Sequence[str | Path], device: str = "auto", shares: Sequence[float] | None = None
) -> Matcher:
    """Load a trained model, or the fusion of several.

    Args:
        run: A run directory or a `model.safetensors` file, or a sequence of them.
        device: "cpu", "cuda", "cuda:N", or "auto" for CUDA where there is a GPU.
        shares: The weight of each model in a fusion. They are equal by default.

    Raises:
        CrossfaceError: A file is missing or damaged, has a newer format, or needs a plug-in that is not registered.
    """
    from crossface.recognition.fusion import Fusion  # torch takes seconds to import
    from crossface.recognition.model_file import load_model

    fusion = Fusion([load_model(path, device) for path in ([run] if isinstance(run, str | PathLike) else run)], shares)
    return fusion if len(fusion.models) > 1 else fusion.models[0]


@suspend_gc()
def open_gallery(file: str | Path, model: Model | None = None, device: str = "auto") -> Gallery:
    """Open a gallery. A new one is written at its first enrollment.

    Args:
        file: The SQLite file.
        model: Required for a new gallery. An existing one uses its own copy by default.
        device: Where to run the gallery's own model, as for `load`.

    Raises:
        CrossfaceError: The file is damaged or has a newer format, or `model` is missing or is not the gallery's.
    """
    from crossface.recognition.gallery import Gallery

    return Gallery(file, model, device)
