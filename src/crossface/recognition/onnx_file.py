"""ONNX export of a network and its template head: one input of crops, and one output of templates per spectrum."""

import json
import logging
import os
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from crossface.data.spectra import SPECTRA
from crossface.errors import CrossfaceError
from crossface.networks.embedding import convert_crops
from crossface.recognition.model import Model, compute_fingerprint
from crossface.recognition.network_model import NetworkModel
from crossface.runtime.files import write_atomically

INPUT_NAME, OUTPUT_NAMES = "crops", list(dict.fromkeys(SPECTRA.values()))
TOLERANCE = 1e-3  # maximum L2 distance between the two templates of a crop


class _TemplateModule(nn.Module):
    def __init__(self, model: NetworkModel) -> None:
        super().__init__()
        self.models = {spectrum: model.select_spectrum(spectrum) for spectrum in OUTPUT_NAMES}
        self.networks = nn.ModuleList(dict.fromkeys(part.network for part in self.models.values()))

    def forward(self, crops: Tensor) -> tuple[Tensor, ...]:
        images, embeddings, templates = convert_crops(crops, crops.device), {}, []
        for spectrum, model in self.models.items():
            if (network := model.network) not in embeddings:
                embeddings[network] = model.embed_views(images)
            templates.append(model.head(embeddings[network], spectrum) if model.head else embeddings[network].clone())
        return tuple(templates)


def export_onnx(model: Model, file: Path) -> float:
    """Export `model` to `file`, after checking the graph with ONNX Runtime on random crops.

    Returns:
        The largest L2 distance between a template from ONNX Runtime and the model's.

    Raises:
        CrossfaceError: If `model` is not a network, the ONNX packages are missing, the export fails, or the distance
            exceeds `TOLERANCE`. Nothing is written.
    """
    if not isinstance(model, NetworkModel):
        raise CrossfaceError(
            f"Only a network can be exported, and this is a {model.method} model. Use `crossface embed`."
        )
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime would send model metadata
    try:
        import onnxruntime
        import onnxscript  # noqa: F401  (torch's exporter needs it)
    except ImportError as error:
        raise CrossfaceError(
            "Exporting needs ONNX: pip install onnx onnxscript onnxruntime (the onnx extra)."
        ) from error

    crops = np.random.default_rng(0).integers(256, size=(3, *model.crop.shape, 3), dtype=np.uint8)
    graph = _export_graph(model, torch.from_numpy(crops[:2]))
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    outputs = zip(OUTPUT_NAMES, session.run(None, {INPUT_NAME: crops}), strict=True)
    max_error = float(
        np.max([np.linalg.norm(output - model.embed_crops(crops, name), axis=1) for name, output in outputs])
    )
    if not max_error <= TOLERANCE:
        raise CrossfaceError(
            f"ONNX Runtime's templates are {max_error:.1e} from the model's (the tolerance is {TOLERANCE:g}), "
            "so nothing was written."
        )
    with write_atomically(file, private=False) as temporary_file:
        temporary_file.write_bytes(graph)
    return max_error


def _export_graph(model: NetworkModel, crops: Tensor) -> bytes:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _TemplateModule(model).eval(),
                (crops,),
                input_names=[INPUT_NAME],
                output_names=OUTPUT_NAMES,
                dynamic_shapes=({0: "batch"},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise CrossfaceError(f"PyTorch cannot export this network to ONNX: {cause}") from error
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # node metadata holds tracebacks with local paths
    program.model.metadata_props.update(model=compute_fingerprint(model), crop=json.dumps(model.crop.model_dump()))
    return program.model_proto.SerializeToString()
