"""Measure each command's time and peak memory as the image count grows. Run it on an idle machine.

The images are synthetic faces of 64 px, 100 per subject, with a separate cache. The test split has a tenth as many
subjects as the training split, so the pair count grows quadratically. Linux or macOS only.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from crossface.data.readers.demo import DemoConfig, write_demo

FRAME_COUNT = 50
MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


def build_commands(data_root: Path, output_directory: Path) -> dict[str, list[str]]:
    """Return the arguments of each measured command, in execution order."""
    data, run_directory, gallery = (
        ["data=manifest", f"data.root={data_root}"],
        f"{output_directory}/network",
        f"{output_directory}/people.db",
    )
    no_logging = ["logger=none", "report.enabled=false"]
    train = ["train", *data, *no_logging, "crop.size=64"]
    cascade = ["method=cascade", "subspace.count=2", "subspace.patches=4", f"hydra.run.dir={output_directory}/cascade"]
    return {
        "check, from an empty cache": ["check", *data, "crop.size=64"],
        "train, one epoch": [
            *train,
            "trainer.max_epochs=1",
            "evaluation.before_training=false",
            f"hydra.run.dir={run_directory}",
        ],
        "evaluate": ["evaluate", f"weights={run_directory}", *no_logging, f"hydra.run.dir={output_directory}/scores"],
        "report": ["report", run_directory],
        "a small cascade": [*train, *cascade],
        "enroll": ["enroll", gallery, "--weights", run_directory, "--spectrum", "visible", f"{data_root}/manifest.csv"],
        "identify 100": [
            *["identify", gallery, "--spectrum", "thermal", "--cropped", "--json"],
            *map(str, data_root.glob("test000[01]/thermal*")),
        ],
    }


def measure_command(arguments: list[str], cache: Path) -> dict[str, float]:
    """Run `crossface` with `arguments` and `cache`, and return its seconds and peak resident gigabytes."""
    command, start = [Path(sys.executable).with_name("crossface"), *arguments], time.perf_counter()
    process = subprocess.Popen(command, env=os.environ | {"CROSSFACE_CACHE": str(cache)}, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"crossface {arguments[0]} failed.")
    return {"seconds": time.perf_counter() - start, "GB": usage.ru_maxrss * MAXRSS_UNIT_BYTES / 1e9}


def time_commands(image_count: int, directory: Path, prefixes: tuple[str, ...]) -> Iterator[dict[str, object]]:
    """Yield one row for each command that `prefixes` select, on `image_count` training images under `directory`."""
    subject_count, data_root = image_count // (2 * FRAME_COUNT), directory / f"faces-{image_count}"
    if not (data_root / "manifest.csv").exists():
        counts = {"train_people": subject_count, "val_people": 0, "test_people": max(subject_count // 10, 2)}
        write_demo(data_root, DemoConfig(**counts, frames=FRAME_COUNT, image_size=64, seed=0))
    with tempfile.TemporaryDirectory(dir=directory) as output_directory:
        for task, arguments in build_commands(data_root, Path(output_directory)).items():
            if not task.startswith(prefixes):
                continue
            row = {"work": task, "images": image_count, **measure_command(arguments, Path(output_directory) / "cache")}
            print(row, file=sys.stderr)
            yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", type=int, nargs="+", default=[10_000, 100_000], help="for training")
    parser.add_argument("--keep", type=Path, help="a directory that caches the faces between invocations")
    parser.add_argument("--only", nargs="+", default=[""], help="prefixes of the rows to run, such as check 'a small'")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        table = pd.DataFrame(
            row
            for image_count in args.images
            for row in time_commands(image_count, args.keep or Path(temporary_directory), tuple(args.only))
        )
    print(table.pivot_table(["seconds", "GB"], "work", "images", sort=False).round(1).to_string())


if __name__ == "__main__":
    main()
