"""The error of an unusable image, which the decoders raise without knowing its name."""

from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

from crossface.errors import CrossfaceError

MAX_PIXEL_COUNT = 80_000_000


class ImageError(CrossfaceError):
    """An unusable image. `args` is (description, hint); the caller that knows the image's path adds it."""

    def __init__(self, description: str, hint: str) -> None:
        super().__init__(description, hint)

    def __str__(self) -> str:
        return "{}. {}".format(*self.args)


class DoubtfulImageError(ImageError):
    """A readable image that a judgment of its pixels rejects. A run leaves out a few of these, and does not stop."""


@contextmanager
def add_error_context(image: object) -> Iterator[None]:
    """Re-raise an `ImageError` as a `CrossfaceError` whose message starts with `image`, a path or a label."""
    try:
        yield
    except ImageError as error:
        raise CrossfaceError(f"{image}: {error}") from error


@contextmanager
def translate_errors(kind: str, hint: str) -> Iterator[None]:
    """Re-raise a decoder's error as an `ImageError` about the `kind` of file, with `hint` if the file is corrupt."""
    try:
        yield
    except CrossfaceError:
        raise
    except Image.DecompressionBombError as error:
        raise ImageError(f"The {kind} has more than {MAX_PIXEL_COUNT:,} pixels", "Scale it down.") from error
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise ImageError(f"Cannot read the {kind} ({error.strerror})", "Check its path and permissions.") from error
    except Exception as error:  # FFmpeg, tifffile, its codecs and Pillow have no common base class for corrupt data
        description = f"Cannot decode the {kind}, which is truncated, corrupt or in an unknown format"
        raise ImageError(description, hint) from error


def check_pixel_count(pixel_count: float) -> None:
    """Raise Pillow's error for an oversized image, for `translate_errors`, if `pixel_count` exceeds the limit."""
    if pixel_count > MAX_PIXEL_COUNT:
        raise Image.DecompressionBombError
