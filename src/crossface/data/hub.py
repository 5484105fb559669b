"""Download of one public file from the Hugging Face Hub."""

import re
from pathlib import Path
from typing import Any

from crossface.errors import CrossfaceError

HUB_SCHEME = "hf://"


def resolve_hub_uri(location: str) -> str:
    """Download `hf://OWNER/REPOSITORY[@REVISION]/FILE` and return its local path. Return another `location` as it is.

    Raises:
        CrossfaceError: If the URI has another form, or the download fails.
    """
    if not str(location).startswith(HUB_SCHEME):
        return location
    if not (match := re.fullmatch(r"([^/@]+/[^/@]+)(?:@([^/]+))?/(.+)", location.removeprefix(HUB_SCHEME))):
        raise CrossfaceError(f"A file on the Hub is named hf://OWNER/REPOSITORY[@REVISION]/FILE (got {location}).")
    hint = "Check the name and the repository's access terms, or download the file and give its path."
    return str(download_file(match[1], match[3], hint, revision=match[2]))


def download_file(repository: str, file: str, hint: str, **options: Any) -> Path:
    """Download a file to the Hub's local cache, and return its path. No dataset content or local path is sent.

    Args:
        repository: The repository ID, as `owner/name`.
        file: The file's path in `repository`.
        hint: A sentence appended to the error message, which says what to do instead.
        **options: Keyword arguments of `huggingface_hub.hf_hub_download`.

    Raises:
        CrossfaceError: If the download fails.
    """
    import huggingface_hub  # slow to import

    try:
        return Path(huggingface_hub.hf_hub_download(repository, file, **options))
    except Exception as error:  # the Hub's errors and its HTTP client's have no common base class
        cause = str(error.__cause__ or error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        raise CrossfaceError(f"Cannot get {file} from the Hugging Face Hub's {repository} ({cause}). {hint}") from error
