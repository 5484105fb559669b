"""Reading and writing of `model.safetensors`: the tensors, and a JSON header that holds only names and numbers."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from crossface.data.faces.alignment import CropConfig
from crossface.data.thermal.intensity import Camera
from crossface.errors import CrossfaceError, check_format_version
from crossface.recognition.decisions.cohort_profile import CohortProfile
from crossface.recognition.decisions.thresholds import ImpostorDistribution
from crossface.recognition.heads.head import LINEAR_HEAD
from crossface.recognition.heads.region_head import REGION_HEAD
from crossface.recognition.model import Model
from crossface.recognition.training_data import TrainingRecord
from crossface.runtime.files import write_atomically
from crossface.runtime.hardware import select_device

FILE_NAME = "model.safetensors"
FORMAT_VERSION = 8

Header = dict[str, Any]
Tensors = dict[str, Tensor]


def serialize_model(model: Model) -> tuple[Header, Tensors]:
    """Return the complete header of `model`, and contiguous CPU copies of its tensors."""
    method_header, state = model.serialize()
    header = {
        "format_version": FORMAT_VERSION,
        "method": model.method,
        "crop": model.crop.model_dump(),
        "camera": model.camera.make_portable().model_dump(),
        "tails": [distribution.model_dump() for distribution in model.impostor_distributions],
        "cohort": model.cohort and model.cohort.model_dump(mode="json"),
        "training_data": [record.model_dump(mode="json") for record in model.training_data],
        **method_header,
    }
    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in state.items()}
    return header | {"checksum": compute_checksum(header, tensors)}, tensors


def compute_checksum(header: Header, tensors: Tensors) -> int:
    """Return the CRC-32 of `header` without its `checksum`, and of the names, shapes and bytes of `tensors`."""
    checksum = zlib.crc32(json.dumps({key: header[key] for key in header if key != "checksum"}).encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), checksum)
        checksum = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, checksum)
    return checksum


def save_model(model: Model, file: Path) -> None:
    """Write `model` to `file` atomically."""
    header, tensors = serialize_model(model)
    with write_atomically(file, private=False) as temporary_file:
        temporary_file.write_bytes(save(tensors, metadata={"crossface": json.dumps(header)}))


def load_model(run: str | Path, device: str = "auto") -> Model:
    """Load a model. Nothing that the file names is imported or downloaded.

    Args:
        run: A run directory, or the path of a model file.
        device: Device for a network. Subspace models stay on the CPU.

    Returns:
        The model, with its camera and impostor distributions.

    Raises:
        CrossfaceError: If the file is missing, damaged or of a newer format, or needs an unregistered plug-in.
    """
    file = Path(run).expanduser()
    file = file / FILE_NAME if file.is_dir() else file
    if not file.is_file():
        raise CrossfaceError(f"There is no {file}. Give the directory of a finished run, or its {FILE_NAME}.")
    with wrap_read_errors(file), safe_open(file, "pt") as stored:
        header = json.loads((stored.metadata() or {})["crossface"])
        tensors = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
    return deserialize_model(file, header, tensors, device)


def deserialize_model(file: Path, header: Header, tensors: Tensors, device: str) -> Model:
    """Build a model from `header` and `tensors`, as `load_model` does. `file` is only named in error messages."""
    # Cloning restores the memory alignment of training; the rounding of some BLAS kernels depends on it.
    tensors = {name: tensor.clone() for name, tensor in tensors.items()}
    with wrap_read_errors(file):
        check_format_version(file, header["format_version"], FORMAT_VERSION)
        if header["format_version"] >= 5 or "checksum" in header:
            if header["checksum"] != compute_checksum(header, tensors):
                raise CrossfaceError(f"{file} is damaged: its checksum does not match. Copy it again from its run.")
        else:
            header |= {"training_data": []}
        records = [TrainingRecord.model_validate_json(json.dumps(record)) for record in header["training_data"]]
        if header["format_version"] == 1:
            header |= {"crop": header["crop"] | {"grey": False}, "mirror": False}
        if header["format_version"] < 4:
            header |= {"camera": {}, "tails": []}
        if header["format_version"] < 8:
            name = REGION_HEAD if "head.is_inner" in tensors else LINEAR_HEAD
            header = header | {"head": {"name": name} if "head.level" in tensors else None}
        cohort = CohortProfile.model_validate_json(json.dumps(header["cohort"])) if header.get("cohort") else None
        crop, is_network = CropConfig(**header["crop"]), header["method"] == "mpa"
        camera = Camera.deserialize(header["camera"])
        distributions = [ImpostorDistribution(**distribution) for distribution in header["tails"]]
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise CrossfaceError(f"{file} is damaged: some weights are NaN or infinite. Copy it again from its run.")
    model = (
        _deserialize_network(file, header, tensors, crop, device)
        if is_network
        else _deserialize_subspaces(file, header, tensors, crop)
    )
    model.camera, model.training_data = camera, records
    model.impostor_distributions, model.cohort = distributions, cohort
    return model


def _deserialize_network(file: Path, header: Header, tensors: Tensors, crop: CropConfig, device: str) -> Model:
    from crossface.networks import EmbeddingNetwork, NetworkSpec  # timm takes seconds to import
    from crossface.recognition.network_model import NetworkModel

    with wrap_read_errors(file):
        spec = NetworkSpec(**header["network"])
    network = EmbeddingNetwork(spec, crop.size)  # unwrapped: a plug-in's error is not file corruption
    try:
        with wrap_read_errors(file):
            model = NetworkModel.deserialize(network, header, tensors, crop)
    except RuntimeError as error:
        raise CrossfaceError(
            f"The weights in {file} do not fit its network. Use the plug-ins and the timm that it was trained with."
        ) from error
    network.to(select_device(device))
    return model


def _deserialize_subspaces(file: Path, header: Header, tensors: Tensors, crop: CropConfig) -> Model:
    from crossface.recognition.subspace_model import SubspaceModel  # scikit-learn is slow to import

    with wrap_read_errors(file, RuntimeError, IndexError, ValueError):
        return SubspaceModel.deserialize(header, tensors, crop)


@contextmanager
def wrap_read_errors(file: Path, *extra_errors: type[Exception]) -> Iterator[None]:
    """Convert parsing errors, and any of `extra_errors`, to a `CrossfaceError` that reports `file` as damaged."""
    error_types: tuple[type[Exception], ...] = (
        SafetensorError,
        KeyError,
        TypeError,
        json.JSONDecodeError,
        ValidationError,
        *extra_errors,
    )
    try:
        yield
    except error_types as error:
        raise CrossfaceError(f"{file} is damaged, or is not a crossface model. Copy it again from its run.") from error
