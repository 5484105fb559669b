"""Weight interpolation, by which fine-tuning retains the initial model without that model's images."""

from copy import deepcopy

from pydantic import Field

from crossface.networks import EmbeddingNetwork
from crossface.validation import ConfigModel


class RetainConfig(ConfigModel):
    """The initial model's fraction of the new weights and template statistics. 0 and 0 is plain fine-tuning."""

    network: float = Field(default=0, ge=0, le=1)
    template: float = Field(default=0, ge=0, le=1)


class WeightInterpolation:
    """Keeps `network` at `fraction * initial weights + (1 - fraction) * trained weights`.

    Attributes:
        trained_network: The network to optimize: a copy of `network`, or `network` itself if `fraction` is 0.
    """

    def __init__(self, network: EmbeddingNetwork, fraction: float) -> None:
        self.network, self.fraction = network, fraction
        self.trained_network = deepcopy(network) if fraction else network
        self._initial_weights = deepcopy(network.state_dict()) if fraction else {}

    def update_network(self) -> None:
        """Load the interpolated weights into `network`, and move it to the device of `trained_network`."""
        if not self.fraction:
            return
        weights = self.trained_network.state_dict()
        for name, initial in self._initial_weights.items():
            if initial.is_floating_point():
                weights[name] = weights[name].lerp(initial.to(weights[name]), self.fraction)
        self.network.to(next(self.trained_network.parameters()).device).load_state_dict(weights)
