"""The `subspace`, `cascade` and `baseline` config sections. Their keys are the estimators' parameter names."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from crossface.validation import ConfigModel


def _normalize_names(value: Any) -> Any:
    """Convert one name or a sequence of names to a tuple of unique lowercase names."""
    names = value if isinstance(value, list | tuple) else [value]
    return tuple(dict.fromkeys(str(name).lower() for name in names))


class SubspaceConfig(ConfigModel):
    """The parameters of `RandomSubspaces`."""

    filters: Annotated[
        tuple[Literal["csdn", "sqi", "gist", "none"], ...], BeforeValidator(_normalize_names), Field(min_length=1)
    ]
    descriptors: Annotated[tuple[Literal["psift", "hpog"], ...], BeforeValidator(_normalize_names), Field(min_length=1)]
    patch_size: int = Field(ge=4)
    stride: int = Field(ge=1)
    scales: int = Field(ge=1)
    signed: bool
    count: int = Field(ge=1)
    patches: int = Field(ge=1)
    pedestal: int = Field(ge=0, le=128)
    mirror: bool
    cohort: bool


class CascadeConfig(ConfigModel):
    """The parameters of `Cascade`."""

    components: int | None = Field(ge=1)
    whitening: bool
    shrinkage: float = Field(ge=0)
    hfa: bool
    identity_factors: int = Field(ge=1)
    spectrum_factors: int = Field(ge=0)
    lda: bool


class BaselineConfig(ConfigModel):
    """The parameters of `PairedPLS` and `PairedCCA`."""

    components: int | None = Field(ge=1)
    outputs: int = Field(ge=1)
