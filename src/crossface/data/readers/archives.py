"""Extraction of a dataset's zip archive into the cache."""

import hashlib
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from crossface.data.cache.directory import get_cache_entry, require_space
from crossface.data.readers.tree import is_ignored_name
from crossface.errors import CrossfaceError
from crossface.runtime.files import get_file_signature
from crossface.runtime.progress import create_progress_bar


def extract_archive(dataset: str, source: Path | Callable[[Path], Path]) -> Path:
    """Extract a zip archive into the cache, unless it is already there.

    Args:
        dataset: The prefix of the cache entry's name.
        source: The archive, or a function that downloads it into a given directory and returns its path. A downloaded
            archive is deleted after extraction.

    Returns:
        The directory of the extracted files.

    Raises:
        CrossfaceError: If the archive is corrupt, or the cache has too little free space.
    """
    version = "hub"
    if isinstance(source, Path):
        version = hashlib.sha256(repr(get_file_signature(str(source.resolve()))).encode()).hexdigest()[:12]
    with get_cache_entry(f"{dataset}-v1-{version}") as directory:
        if not (extracted_directory := directory / "files").is_dir():
            file = source if isinstance(source, Path) else source(directory / "download")
            shutil.rmtree(temporary_directory := directory / "unpacking", ignore_errors=True)
            temporary_directory.mkdir()
            _extract_members(file, temporary_directory)
            temporary_directory.rename(extracted_directory)
        shutil.rmtree(directory / "download", ignore_errors=True)
    return extracted_directory


def _extract_members(file: Path, directory: Path) -> None:
    try:
        with ZipFile(file) as archive:
            members = [
                member for member in archive.infolist() if not any(map(is_ignored_name, Path(member.filename).parts))
            ]
            require_space(directory, sum(member.file_size for member in members))
            with create_progress_bar("Unpacking", len(members), "files") as progress_bar:
                for member in members:
                    archive.extract(member, directory)
                    progress_bar.update()
    except (BadZipFile, zlib.error, EOFError) as error:
        shutil.rmtree(directory.parent)  # includes the download, which a retry would otherwise reuse
        raise CrossfaceError(f"{file} is damaged, or is not a zip. Download it again.") from error
