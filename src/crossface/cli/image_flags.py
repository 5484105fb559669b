"""Convert the flags that the image commands share to the pipelines' arguments."""

import logging
from argparse import Namespace
from dataclasses import fields

from crossface.cli.messages import replace_config_keys
from crossface.data.image_selection import ImageSelection
from crossface.pipelines.inference.face_reader import FaceReader
from crossface.recognition.model import Model

log = logging.getLogger(__name__)


def build_selection(options: Namespace) -> ImageSelection:
    """Build a selection from the flags in `options` that are named like its fields."""
    names = {field.name for field in fields(ImageSelection)}
    return ImageSelection(**{name: value for name, value in vars(options).items() if name in names})


def build_reader(model: Model, options: Namespace) -> FaceReader:
    """Build a reader for `model` from the flags in `options`. Image errors are logged in terms of flags."""

    def log_error(path: str, message: str) -> None:
        log.error("%s: %s", path, replace_config_keys(message))

    return FaceReader(model, options.detector, options.palette, options.black_hot, log_error)
