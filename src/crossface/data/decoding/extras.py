"""The decoders that are optional dependencies, because of their copyleft licenses."""

from importlib import import_module

from crossface.errors import CrossfaceError

# By extra: its module, its package, and what it reads.
EXTRAS = {
    "video": ("av", "PyAV", "a video"),
    "heif": ("pillow_heif", "pillow-heif", "a HEIF image"),
    "flir": ("flyr", "flyr", "a FLIR radiometric file"),
}


def require_extra(extra: str) -> None:
    """Import the module of `extra`, or raise `CrossfaceError`. That is no `ImageError`, as the file is not at fault."""
    module, package, subject = EXTRAS[extra]
    try:
        import_module(module)
    except ImportError as error:
        message = f"Reading {subject} needs {package}: pip install '.[{extra}]' (the {extra} extra)."
        raise CrossfaceError(message) from error
