"""The cache directory. Entries contain face images, so each has mode 0700."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from crossface.errors import CrossfaceError

# The cache directory may also hold the user's files.
ENTRY_PATTERN = re.compile(r"(boxes|crops|demo|graphs|sftl54|tracks)-v\d+[-\w]*")


def get_cache_directory() -> Path:
    """Return the absolute path of `$CROSSFACE_CACHE`, or else of the platform's user cache directory."""
    return Path(os.environ.get("CROSSFACE_CACHE") or user_cache_path("crossface")).expanduser().absolute()


@contextmanager
def get_cache_entry(name: str) -> Iterator[Path]:
    """Create and lock a cache entry, so that no other process writes to it or removes it within the context.

    Args:
        name: The entry's directory name, which must match `ENTRY_PATTERN`.

    Yields:
        The entry's directory.
    """
    assert ENTRY_PATTERN.fullmatch(name)
    directory = get_cache_directory() / name
    directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _create_lock(directory):
        directory.mkdir(mode=0o700, exist_ok=True)
        yield directory


def require_space(directory: Path, byte_count: int) -> None:
    """Raise `CrossfaceError` if the file system of `directory` has fewer than `byte_count` bytes free."""
    if byte_count > (free_bytes := shutil.disk_usage(directory).free):
        raise CrossfaceError(
            f"The cache needs {byte_count / 1e9:.1f} GB more in {directory}, and {free_bytes / 1e9:.1f} GB is free. "
            "Free disk space, run `crossface cache --clear`, or set CROSSFACE_CACHE to a directory on a larger disk."
        )


def get_entry_sizes() -> dict[Path, int]:
    """Return the size in bytes of each cache entry, by directory."""
    entries = [path for path in sorted(get_cache_directory().glob("*/")) if ENTRY_PATTERN.fullmatch(path.name)]
    return {entry: sum(file.stat().st_size for file in entry.rglob("*") if file.is_file()) for entry in entries}


def remove_entry(directory: Path) -> None:
    """Delete the cache entry at `directory`. A run that has already opened its records can still read them.

    Raises:
        CrossfaceError: If another process holds the entry's lock.
    """
    try:
        with _create_lock(directory).acquire(timeout=0):
            shutil.rmtree(directory)
    except Timeout as error:
        raise CrossfaceError(f"A run is writing to {directory}. Clear the cache when it has finished.") from error


def _create_lock(directory: Path) -> FileLock:
    return FileLock(directory.with_name(f".{directory.name}.lock"))
