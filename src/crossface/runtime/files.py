"""Atomic and private file writes, file change detection and absolute paths."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from stat import S_IMODE, S_IRWXG, S_IRWXO, S_ISREG
from typing import Any
from uuid import uuid4


@contextmanager
def write_atomically(target: Path, *, private: bool = True) -> Iterator[Path]:
    """Yield a temporary path that replaces `target` if the context exits without an exception.

    A killed process or a full disk leaves the previous `target` intact.

    Args:
        target: The destination. Missing parent directories are created.
        private: Whether the file gets mode 0600, and its directory 0700 if that is created. Pass False, for the umask's
            default, only if the file holds no biometric data and no subject name.
    """
    target.parent.mkdir(0o700 if private else 0o777, parents=True, exist_ok=True)
    temporary_file = target.with_name(f".{uuid4().hex}.part")
    try:
        temporary_file.touch(0o600 if private else 0o666)
        yield temporary_file
        if private:  # a writer may replace the file, as Lightning does through fsspec
            _restrict_to_owner(temporary_file)
        with temporary_file.open("r+b") as stream:  # without fsync, a power loss could leave `target` empty
            os.fsync(stream.fileno())
        temporary_file.replace(target)
    finally:
        temporary_file.unlink(missing_ok=True)


def create_private_directory(directory: Path) -> None:
    """Create `directory` with mode 0700, or remove the group's and others' permissions if it exists."""
    directory.mkdir(0o700, parents=True, exist_ok=True)
    _restrict_to_owner(directory)


def _restrict_to_owner(path: Path) -> None:
    with suppress(PermissionError):  # FAT and SMB mounts fix the mode, and only the owner of `path` may change it
        path.chmod(S_IMODE(path.stat().st_mode) & ~(S_IRWXG | S_IRWXO))


def remove_temporary_files(directory: Path) -> None:
    """Delete the files that a killed `write_atomically` left in a run `directory`, which must have no other writer."""
    for subdirectory in ("", "checkpoints/", "report/", "scores/", "validation_scores/"):
        for temporary_file in directory.glob(f"{subdirectory}.{'[0-9a-f]' * 32}.part"):
            temporary_file.unlink(missing_ok=True)


def get_file_signature(file: str) -> tuple[str, int, int, int] | None:
    """Return (path, size, mtime, ctime) of `file`, in bytes and nanoseconds, or None if it is not a regular file.

    The ctime detects a replacement that preserves the size and mtime.
    """
    try:
        stat = os.stat(file)  # noqa: PTH116  (pathlib adds seconds for 500,000 files)
    except FileNotFoundError, NotADirectoryError, ValueError:
        return None
    return (file, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) if S_ISREG(stat.st_mode) else None


def make_absolute(paths: Any) -> Any:
    """Return `paths`, one path or a list, as absolute path strings with `~` expanded and symbolic links unresolved."""
    return list(map(make_absolute, paths)) if isinstance(paths, list) else str(Path(str(paths)).expanduser().absolute())
