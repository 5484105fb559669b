"""EdgeFace (George et al., 2024), which is timm's EdgeNeXt with a linear layer that gives the embedding."""

from typing import Literal, Self

from pydantic import PositiveInt
from torch import Tensor, nn

from crossface.networks.recognizers.state_dicts import StateDict
from crossface.validation import ConfigModel

Variant = Literal["edgenext_xx_small", "edgenext_x_small", "edgenext_small", "edgenext_base"]
VARIANTS_BY_STEM_WIDTH: dict[int, Variant] = {
    24: "edgenext_xx_small",
    32: "edgenext_x_small",
    48: "edgenext_small",
    80: "edgenext_base",
}


class EdgeFaceSpec(ConfigModel):
    """The timm `variant`, and the `embedding_size`, which is None for a network that returns its last feature map."""

    variant: Variant
    embedding_size: PositiveInt | None


class EdgeFaceNetwork(nn.Module):
    """The network of `spec`, with random weights."""

    def __init__(self, spec: EdgeFaceSpec) -> None:
        super().__init__()
        import timm  # takes seconds

        self.spec, self.model = spec, timm.create_model(spec.variant, num_classes=spec.embedding_size or 0)
        if spec.embedding_size is None:
            self.model.head = nn.Identity()

    @classmethod
    def from_state_dict(cls, state: StateDict, returns_embedding: bool) -> Self:
        """Build the network of `state`. The two low-rank factors of a linear layer are multiplied into one weight."""
        state = dict(state)
        for name in [name.removesuffix(".linear1.weight") for name in state if name.endswith(".linear1.weight")]:
            state[f"{name}.weight"] = state.pop(f"{name}.linear2.weight") @ state.pop(f"{name}.linear1.weight")
            if f"{name}.linear2.bias" in state:
                state[f"{name}.bias"] = state.pop(f"{name}.linear2.bias")
        size = len(state["head.fc.weight"]) if returns_embedding else None
        network = cls(EdgeFaceSpec(variant=VARIANTS_BY_STEM_WIDTH[len(state["stem.0.weight"])], embedding_size=size))
        network.model.load_state_dict({key: state[key] for key in state if size or not key.startswith("head.")})
        return network

    def forward(self, images: Tensor) -> Tensor:
        """Return the embeddings or the feature maps of the normalized `images`, (batch, 3, size, size)."""
        return self.model(images) if self.spec.embedding_size else self.model.forward_features(images)  # type: ignore[operator]
