"""Loading a dataset: its reader's table, its camera, and the face boxes of whole frames."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from crossface import plugins
from crossface.data import readers  # noqa: F401  (registers the built-in readers)
from crossface.data.camera_selection import select_camera
from crossface.data.faces.framing import parse_box_turns
from crossface.data.samples import Dataset
from crossface.data.thermal.intensity import Camera
from crossface.data.tracking.video_rows import expand_videos
from crossface.data.whole_frames import add_face_boxes, reject_whole_frames
from crossface.defaults import read_defaults
from crossface.runtime.files import make_absolute
from crossface.validation import ConfigModel, wrap_validation_errors


class DetectionConfig(ConfigModel):
    """`data.detect` and `data.detector`, as `conf/frames.yaml` describes them."""

    detect: bool | None = None
    detector: Path | None = None


def load_dataset(source: str | Mapping[str, Any], /, **options: Any) -> Dataset:
    """Read a dataset's sample table and protocols. Only a sample of images is decoded, unless faces are detected.

    Each video is read once, and replaced by the rows of its selected frames.

    Args:
        source: A choice of `data=`, such as "manifest" or "demo", or the `data` section of a config.
        **options: `data.*` keys, such as `root` or `palette`, which override those of `source`.

    Raises:
        CrossfaceError: An option is invalid, or the dataset has an error.

    Example:
        >>> load_dataset("manifest", root="DIR").table[["path", "spectrum", "subject", "split"]]
    """
    config = {"name": source, **read_defaults(f"data/{source}")} if isinstance(source, str) else dict(source)
    config = normalize_data_config(config | options)
    with wrap_validation_errors("data"):
        camera = Camera(**_select_keys(config, Camera))
        detection = DetectionConfig(**_select_keys(config, DetectionConfig))
        common_keys = {*Camera.model_fields, *DetectionConfig.model_fields}
        reader_config = {key: value for key, value in config.items() if key not in common_keys}
        dataset: Dataset = plugins.create_from_config("reader", reader_config)
    dataset.table, dataset.camera = parse_box_turns(dataset.table), camera
    detects_faces = dataset.whole_frames if detection.detect is None else detection.detect
    dataset.camera = select_camera(dataset, detects_faces, detection.detector)
    if detection.detect is None and not detects_faces:
        reject_whole_frames(dataset)
    dataset = expand_videos(dataset, detects_faces, detection.detector)
    return add_face_boxes(dataset, detection.detector) if detects_faces else dataset


def normalize_data_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `data` section with absolute paths, so that its stored copy works from any working directory."""
    paths = {key: make_absolute(config[key]) for key in ("root", "detector") if config.get(key) is not None}
    with wrap_validation_errors("data"):
        return {**config, **paths, **Camera(**_select_keys(config, Camera)).model_dump()}


def _select_keys(config: Mapping[str, Any], schema: type[ConfigModel]) -> dict[str, Any]:
    return {key: config[key] for key in schema.model_fields if key in config}
