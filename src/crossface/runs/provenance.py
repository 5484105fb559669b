"""The `provenance` section of a stored config: how, with what and on which data the run was made."""

import subprocess
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from platform import python_version
from typing import Any

PACKAGES = (
    "crossface",
    "torch",
    "lightning",
    "timm",
    "faiss-gpu",
    "faiss-cpu",
    "scikit-learn",
    "numpy",
    "pillow",
    "opencv-python-headless",
)


def describe_software() -> dict[str, Any]:
    """Return `git_commit`, which is None unless crossface runs from its own checkout, and the packages' `versions`."""
    versions = {"python": python_version()}
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return {"git_commit": _get_git_commit(), "versions": versions}


def _get_git_commit() -> str | None:
    checkout = Path(__file__).parents[3]
    if (checkout / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.run(command, cwd=checkout, capture_output=True, text=True, check=True).stdout.strip()
    return None
