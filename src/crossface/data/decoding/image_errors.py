"""The error of an unusable image, which the decoders raise without knowing its name."""

from collections.abc import Iterator
from contextlib import contextmanager

from crossface.errors import CrossfaceError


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
