"""Backbones, which map RGB images in [0, 1] to a feature map of (batch, channels, height, width)."""

import textwrap
from pathlib import Path
from typing import Any

import timm
import torch
from timm.models import EfficientNet, VisionTransformer
from torch import Tensor, nn

from crossface.errors import CrossfaceError, format_examples
from crossface.networks.kernels import install_fast_kernels

SIZE_MULTIPLE = 32  # the total stride of most architectures
SHAPE_ERRORS = (AssertionError, RuntimeError, ValueError, IndexError, ZeroDivisionError)  # timm raises all of these


class TimmBackbone(nn.Module):
    """A timm model, truncated after one of its feature stages.

    Args:
        image_size: The side of the square input, in pixels.
        weights: `pretrained` for timm's weights, the path of a file with the full model's, or None for random ones.
        name: The timm model name, with an optional pretrained tag.
        stage: The index of the feature stage to return, from 0.
        fine_map: Whether to return a list, of that stage's map and the map of the stage before.

    Attributes:
        is_capturable: Whether the architecture is known to run in a CUDA graph.

    Raises:
        CrossfaceError: If `name` or `stage` does not exist, `weights` cannot be loaded, or the architecture does not
            support `image_size`.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, image_size: int, weights: str | None, name: str, stage: int, fine_map: bool = False) -> None:
        super().__init__()
        _validate_model_name(name)
        try:
            self.model = _build_truncated_model(name, stage, image_size, weights, fine_map)
        except SHAPE_ERRORS as error:
            raise CrossfaceError(_describe_size_error(name, stage, image_size, error)) from error
        _check_patch_size(self.model, name, image_size, is_new=weights is not None)
        for statistic in ("mean", "std"):
            self.register_buffer(statistic, torch.tensor(self.model.pretrained_cfg[statistic]).view(1, -1, 1, 1))
        install_fast_kernels(self.model)
        self.stages = [stage - 1, stage] if fine_map else [stage]
        self.is_capturable = type(self.model) is EfficientNet

    def forward(self, images: Tensor) -> Tensor | list[Tensor]:
        """Map RGB `images` in [0, 1], (batch, 3, size, size), to the stage's (batch, channels, height, width)."""
        # Broadcasting over three channels alone is twelve times as slow, because it does not vectorize.
        mean, std = (
            statistic.expand(1, *images.shape[1:]).contiguous(memory_format=torch.channels_last)
            for statistic in (self.mean, self.std)
        )
        maps = _extract_features(self.model, self.stages, (images - mean) / std)
        return maps[::-1] if len(maps) > 1 else maps[0]


def _validate_model_name(name: str) -> None:
    # A name with a source prefix, such as hf-hub:, would start a download when a model file is loaded.
    if not timm.is_model(name):
        similar_names = timm.list_models(f"{name[:6]}*")
        raise CrossfaceError(
            f"timm has no model {name!r}. Set backbone.name to one of {format_examples(similar_names) or 'its models'}."
        )
    try:
        timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        tagged_names = timm.list_pretrained(f"{name.partition('.')[0]}.*") or [name.partition(".")[0]]
        raise CrossfaceError(
            f"backbone.name={name} has an unknown pretrained tag. Set it to one of {format_examples(tagged_names)}."
        ) from error


def _check_patch_size(model: Any, name: str, image_size: int, is_new: bool) -> None:
    """Refuse a size at which a transformer would ignore the last rows and columns. A stored model keeps its size."""
    if is_new and isinstance(model, VisionTransformer) and image_size % (patch := model.patch_embed.patch_size[0]):
        lower_size = image_size // patch * patch
        raise CrossfaceError(
            f"{name} has patches of {patch} pixels, which do not divide crop.size={image_size}. "
            f"Set crop.size to {lower_size} or {lower_size + patch}."
        )


def _build_truncated_model(name: str, stage: int, image_size: int, weights: str | None, fine_map: bool = False) -> Any:
    """Build the model up to `stage` and run it once. An unsupported `image_size` raises one of `SHAPE_ERRORS`."""
    model = _create_model(name, image_size, weights, num_classes=0)
    stage_count = len(getattr(model, "feature_info", []))
    if not isinstance(stage, int) or not 0 <= stage < stage_count:
        raise CrossfaceError(f"{name} has {stage_count} feature stages, counted from 0 (got backbone.stage={stage}).")
    stages = list(range(stage - fine_map, stage + 1))
    # Pruning is preferred: EfficientNet's `features_only` keeps the later stages, and loads weights non-strictly.
    if hasattr(model, "prune_intermediate_layers"):
        model.prune_intermediate_layers([stage], prune_norm=True)
    else:
        model = _create_model(name, image_size, weights, features_only=True, out_indices=stages)
    with torch.no_grad():
        _extract_features(model.eval(), stages, torch.zeros(1, 3, image_size, image_size))
    return model.train()


def _extract_features(model: Any, stages: list[int], images: Tensor) -> list[Tensor]:
    """Return the maps of `stages`. `forward_intermediates` converts NHWC maps and token sequences to NCHW."""
    if hasattr(model, "prune_intermediate_layers"):
        return model.forward_intermediates(images, indices=stages, intermediates_only=True)
    return model(images)


def _create_model(name: str, image_size: int, weights: str | None, **options: Any) -> Any:
    if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
        options["img_size"] = image_size
    if weights is None:
        return timm.create_model(name, **options)
    overlay = None
    if weights != "pretrained":
        if not (file := Path(weights).expanduser()).is_file():
            raise CrossfaceError(f"There is no file {file}. backbone.weights is pretrained, null or a file.")
        overlay = {"file": str(file)}
    try:
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)
    except Exception as error:  # timm propagates any exception of its download client or file reader
        timm.create_model(name, **options)  # raises if the cause is `image_size` and not `weights`
        native_size = _get_native_size(name)
        if "img_size" in options and image_size != native_size and "size mismatch" in str(error):
            advice = f"timm cannot resize these weights to crop.size={image_size}. Set crop.size={native_size}."
        else:
            advice = (
                f"To work offline, fetch model.safetensors from huggingface.co/timm/{name} "
                "and give backbone.weights=FILE."
            )
        cause = textwrap.shorten(str(error), 200)
        raise CrossfaceError(f"Cannot build {name} with backbone.weights={weights}: {cause}\n{advice}") from error


def _get_native_size(name: str) -> int:
    """Return the input side that the model was designed for, in pixels."""
    return getattr(timm.get_pretrained_cfg(name), "input_size", (3, 224, 224))[-1]


def _supports_size(name: str, stage: int, image_size: int) -> bool:
    try:
        _build_truncated_model(name, stage, image_size, None)
    except SHAPE_ERRORS:
        return False
    return True


def _describe_size_error(name: str, stage: int, image_size: int, error: Exception) -> str:
    """Build the error message, from trial runs at the adjacent multiples of `SIZE_MULTIPLE` and the native size."""
    lower_size = (image_size - 1) // SIZE_MULTIPLE * SIZE_MULTIPLE
    upper_size = (image_size // SIZE_MULTIPLE + 1) * SIZE_MULTIPLE
    trial_sizes = sorted({lower_size, upper_size, _get_native_size(name)} - {0, image_size})
    supported_sizes = [size for size in trial_sizes if _supports_size(name, stage, size)]
    cause = textwrap.shorten(str(error), 200) or type(error).__name__
    if not supported_sizes:
        return (
            f"{name} fails with backbone.stage={stage} at crop.size={image_size} and at {trial_sizes} ({cause}). "
            "Choose another backbone.stage or backbone.name."
        )
    return (
        f"{name} does not support crop.size={image_size}, which its strides or attention windows do not fit ({cause}). "
        f"Set crop.size to {' or '.join(map(str, supported_sizes))}."
    )
