"""The trained models of `weights=`, and the config keys that they determine."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from crossface.config.overrides import get_override_group, get_override_key
from crossface.config.schema import RunConfig
from crossface.errors import CrossfaceError, format_examples
from crossface.plugins import BUILT_IN
from crossface.recognition.heads.plugin_head import PluginHead
from crossface.recognition.model import Model
from crossface.recognition.model_file import load_model
from crossface.recognition.network_model import NetworkModel


def load_weights(config: RunConfig, command: str) -> list[Model]:
    """Load the models to evaluate, or the network to start from or to take labels from.

    Raises:
        CrossfaceError: `config.weights` does not suit `command`, `config.method` or `evaluation.shares`.
    """
    runs = config.weight_paths
    if command == "evaluate" and not runs:
        raise CrossfaceError("Say which model to evaluate: weights=RUN, a run directory or its model.safetensors.")
    if (shares := config.evaluation.shares) is not None and (command == "train" or len(shares) != len(runs)):
        raise CrossfaceError("evaluation.shares takes one number for each run of `evaluate weights=[RUN,RUN]`.")
    if command == "train":
        _check_training_weights(config, runs)
    models = [load_model(run, str(config.trainer.get_device())) for run in runs]
    if command == "train" and models and models[0].method != "mpa":
        raise CrossfaceError(f"Training takes a network as weights=, and {runs[0]} holds a {models[0].method} model.")
    return models


def get_model_config(
    values: Mapping[str, Any], models: Sequence[Model], overrides: Sequence[str], command: str
) -> dict[str, Any]:
    """Return the sections in which `models` replace the config `values`, such as `method` and `crop`.

    Raises:
        CrossfaceError: One of `overrides` contradicts a model.
    """
    if not models or (command == "train" and values["method"] != "mpa"):
        return {}
    model_configs = [_describe_model(model, values, command) for model in models]
    if conflicts := [
        override
        for override in overrides
        if any(_contradicts(sections, values, override) for sections in model_configs)
    ]:
        raise CrossfaceError(
            f"The model of weights= has its own method, crop and template. Drop {format_examples(conflicts)}."
        )
    return model_configs[0] if len(models) == 1 else {"method": "+".join(model.method for model in models)}


def _contradicts(sections: Mapping[str, Any], values: Mapping[str, Any], override: str) -> bool:
    """Return whether the key of `override` has another value in a model's `sections` than in the config `values`."""
    key = get_override_key(override)
    return get_override_group(override) in sections and _get_value(sections, key) != _get_value(values, key)


def _get_value(node: object, dotted_key: str) -> object:
    for key in dotted_key.split("."):
        node = node.get(key) if isinstance(node, Mapping) else None
    return node


def _check_training_weights(config: RunConfig, runs: list[Path]) -> None:
    if len(runs) > 1:
        raise CrossfaceError("Training takes one run as weights=. To fuse several, use `crossface evaluate`.")
    if config.method != "mpa" and config.mode != "supervised" and not runs:
        raise CrossfaceError(
            f"method={config.method} needs labels. Use mode=supervised for the subjects, or add weights=RUN for "
            "the pseudo-labels of a trained network."
        )
    if config.method != "mpa" and config.mode == "supervised" and runs:
        raise CrossfaceError(
            f"method={config.method} does not start from a model. Drop weights=, or add mode=unsupervised to fit "
            "to that network's pseudo-labels."
        )


def _describe_model(model: Model, values: Mapping[str, Any], command: str) -> dict[str, Any]:
    """Return the sections that `model` determines. They include the template only in evaluation."""
    sections: dict[str, Any] = {"method": model.method, "crop": model.crop.model_dump()}
    if not isinstance(model, NetworkModel):
        return sections | model.serialize()[0]
    spec, head = model.network.spec, model.head
    options = dict(spec.backbone.options)
    windows = {
        region.name: {
            "span": region.span,
            "center": region.center,
            "backbone": {"family": region.backbone.name, **region.backbone.options},
        }
        for region in spec.regions
    }
    sections |= {
        "regions": {"fine_map": options.pop("fine_map", False), "windows": windows},
        "backbone": {"family": spec.backbone.name, **options, "weights": values["backbone"]["weights"]},
        "attention": {"name": spec.attention.name, **spec.attention.options},
        "model": values["model"] | {"embedding_size": spec.embedding_size},
    }
    if command == "evaluate":
        sections["model"]["template_size"] = model.template_size if head and head.is_projected else None
        sections["template"] = None
        sections["head"] = {"name": head.name, **head.options} if isinstance(head, PluginHead) else BUILT_IN
    return sections
