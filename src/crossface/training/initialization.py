"""Building the untrained network model from config sections."""

from collections.abc import Mapping
from typing import Any

import torch

from crossface.data.faces.alignment import CropConfig
from crossface.data.hub import resolve_hub_uri
from crossface.defaults import Section, read_defaults, resolve_section
from crossface.networks import ComponentSpec, EmbeddingNetwork, NetworkSpec
from crossface.networks.attention import MultiPartAttention
from crossface.networks.embedding import RegionSpec
from crossface.networks.regions import RegionsConfig
from crossface.recognition.network_model import NetworkModel
from crossface.validation import wrap_validation_errors


def build_model(
    backbone: Mapping[str, Any] | None = None,
    attention: Mapping[str, Any] | None = None,
    crop: Section[CropConfig] = None,
    embedding_size: int | None = None,
    seed: int = 0,
    regions: Section[RegionsConfig] = None,
) -> NetworkModel:
    """Build an untrained model on the CPU, with no template head. Omitted arguments are as in `crossface train`.

    Args:
        backbone: The whole `backbone` section: `family`, `weights`, and the family's options.
        attention: The whole `attention` section: `name`, and that module's options.
        crop: `crop.*` keys.
        embedding_size: `model.embedding_size`.
        seed: Seeds torch's global generator, from which the new layers are initialized.
        regions: The whole `regions` section.

    Raises:
        CrossfaceError: A value is invalid, or the backbone's weights cannot be loaded.
    """
    backbone = dict(backbone or read_defaults("backbone/timm") | read_defaults("backbone/efficientnet_b0"))
    attention = dict(attention or read_defaults("attention/mpa"))
    crop = resolve_section(CropConfig, "crop", crop)
    with wrap_validation_errors("regions"):
        regions = RegionsConfig.model_validate(read_defaults("regions/head_and_face") if regions is None else regions)
    has_earlier_stage = (
        backbone["family"] == "timm" and isinstance(backbone.get("stage"), int) and backbone["stage"] > 0
    )
    earlier_backbone = backbone | {"stage": backbone["stage"] - 1} if has_earlier_stage else backbone
    sections = [backbone | {"fine_map": True} if regions.fine_map and has_earlier_stage else backbone]
    sections += [window.backbone or earlier_backbone for window in regions.windows.values()]
    with wrap_validation_errors("model"):
        backbone_spec, *window_specs = map(_build_backbone_spec, sections)
        spec = NetworkSpec(
            backbone=backbone_spec,
            attention=ComponentSpec(name=attention.pop("name"), options=attention),
            embedding_size=embedding_size,
            regions=[
                RegionSpec(name=name, span=window.span, center=window.center, backbone=window_spec)
                for (name, window), window_spec in zip(regions.windows.items(), window_specs, strict=True)
            ],
        )
    weights = [resolve_hub_uri(str(uri)) if (uri := item.get("weights", "pretrained")) else None for item in sections]
    torch.manual_seed(seed)
    network = EmbeddingNetwork(spec, crop.size, weights[0], weights[1:])
    for module in network.modules() if len(network.map_shapes) > 1 else ():  # one map is the paper's network
        if isinstance(module, MultiPartAttention):
            module.open_gates()
    return NetworkModel(network, crop)


def _build_backbone_spec(section: Mapping[str, Any]) -> ComponentSpec:
    options = {key: value for key, value in section.items() if key not in ("family", "weights")}
    return ComponentSpec(name=section.get("family", "timm"), options=options)
