"""Benchmark crossface against peer implementations, interleaved. Run it on an idle machine.

Epochs are timed with true labels, so that both implementations embed and train on the same images. The peer is a script
that takes `MANIFEST --supervised --epochs N`, and prints a JSON line for each epoch with `epoch_s`,
`embed_images_per_s` and `train_images_per_s`. The fastest epoch of each implementation is reported.

`--race TAR` times a complete recipe=frontal run, without labels and from an empty cache, against the peer's supervised
epochs up to the first whose `tar_at_1pct_far` reaches TAR, or else up to its best.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import pandas as pd
from benchmark_clustering import time_dbscan, time_refresh, time_scale
from study import get_tar_percent, run_experiments

COLUMNS = ["seconds", "embed_images_per_s", "train_images_per_s", "images_used"]
MAX_PEER_EPOCHS = 12
VARIANTS = {
    "crossface": [],
    "crossface, live batch norm": ["optimizer.freeze_batch_norm=false"],
    "crossface, default recipe": ["recipe=adaptive", "trainer.limit_val_batches=0"],
}


def time_crossface_epochs(manifest: Path | None, epochs: int, overrides: list[str]) -> pd.DataFrame:
    """Train with labels for `epochs` epochs, and return the `COLUMNS` of each epoch."""
    data_overrides = ["data=manifest", f"data.root={manifest}"] if manifest else []
    with tempfile.TemporaryDirectory() as directory:
        base_overrides = ["mode=supervised", "recipe=paper", "evaluation.before_training=false"]
        (results,) = run_experiments(
            {Path(directory): [*data_overrides, *base_overrides, f"trainer.max_epochs={epochs}", *overrides]}
        ).values()
        return pd.DataFrame(results["epochs"])[COLUMNS]


def time_peer_epochs(peer: Path, manifest: Path, epochs: int, *options: str) -> pd.DataFrame:
    """Run the `peer` script on `manifest` with further `options`, and return one row for each epoch."""
    command = [sys.executable, peer, manifest, "--supervised", "--epochs", str(epochs), *options]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    return pd.DataFrame(map(json.loads, lines)).rename(columns={"epoch_s": "seconds"})


def time_epochs(manifest: Path | None, peer: Path | None, epochs: int, rounds: int) -> pd.DataFrame:
    """Return each implementation's fastest epoch over `rounds` runs, with the speedup over `peer` if given."""
    runs = []
    for _ in range(rounds):
        if peer and manifest:
            runs.append(time_peer_epochs(peer, manifest, epochs)[COLUMNS].assign(side="peer"))
        runs += [
            time_crossface_epochs(manifest, epochs, overrides).assign(side=implementation)
            for implementation, overrides in VARIANTS.items()
        ]
    best_epochs = pd.concat(runs).sort_values("seconds").groupby("side").first()
    best_epochs["embed_images_per_s"] = pd.concat(runs).groupby("side")["embed_images_per_s"].max()
    if not peer:
        return best_epochs
    seconds, rates = best_epochs["seconds"], best_epochs["embed_images_per_s"]
    return best_epochs.assign(ratio=seconds["peer"] / seconds, embed_ratio=rates / rates["peer"])


def time_to_target(manifest: Path, peer: Path, target_tar: float) -> pd.DataFrame:
    """Compare complete crossface runs with the time that `peer` takes to reach `target_tar` percent."""
    epochs = time_peer_epochs(peer, manifest, MAX_PEER_EPOCHS)
    last_epoch = int(epochs["tar_at_1pct_far"].clip(upper=target_tar / 100).argmax())
    measurements = {
        "peer": [last_epoch + 1, 100 * epochs["tar_at_1pct_far"][last_epoch], epochs["seconds"][: last_epoch + 1].sum()]
    }
    for implementation, overrides in {"crossface": [], "crossface, one epoch": ["trainer.max_epochs=1"]}.items():
        with tempfile.TemporaryDirectory() as directory, patch.dict(os.environ, CROSSFACE_CACHE=f"{directory}/cache"):
            start = time.perf_counter()
            (results,) = run_experiments(
                {
                    Path(directory): [
                        "data=manifest",
                        f"data.root={manifest}",
                        "recipe=frontal",
                        "report.enabled=false",
                        *overrides,
                    ]
                }
            ).values()
            measurements[implementation] = [
                len(results["epochs"]),
                get_tar_percent(results["protocols"]["all"]),
                time.perf_counter() - start,
            ]
    table = pd.DataFrame(measurements, index=["epochs", "tar", "seconds"]).T
    return table.assign(ratio=table["seconds"]["peer"] / table["seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, help="a directory with a manifest.csv; by default, the synthetic faces")
    parser.add_argument("--peer", type=Path, help="a script to time an epoch against; it needs --data")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=2, help="0 skips the epochs")
    parser.add_argument("--points", type=int, nargs="*", default=[2_000, 20_000], help="sizes for DBSCAN")
    parser.add_argument("--embeddings", type=Path, help="a .npy file that caches the network's embeddings")
    parser.add_argument("--refresh", type=int, nargs="*", default=[2_000, 10_000], help="images, in both spectra")
    parser.add_argument("--scale", type=int, nargs="*", default=[10_000, 100_000], help="images a spectrum")
    parser.add_argument("--race", type=float, metavar="TAR", help="in percent, at 1%% FAR; it needs --peer")
    args = parser.parse_args()
    if (args.peer and not args.data) or (args.race and not args.peer):
        parser.error("--peer needs --data, and --race needs --peer")

    if args.race:
        table = time_to_target(args.data / "manifest.csv", args.peer, args.race)
        print(f"To {args.race:g}% TAR at 1% FAR", table.round(1).to_string(), sep="\n")
    peer_rate = float("nan")
    if args.rounds:
        table = time_epochs(args.data and args.data / "manifest.csv", args.peer, args.epochs, args.rounds)
        print("An epoch", table.round(2).to_string(), sep="\n", flush=True)
        peer_rate = table["embed_images_per_s"].get("peer", peer_rate)
    for title, rows in {
        "FaissDBSCAN against scikit-learn": time_dbscan(args.points, args.embeddings),
        "The default refresh against a dense Jaccard distance": map(time_refresh, args.refresh),
        "Clustering and matching at scale": time_scale(args.scale, peer_rate),
    }.items():
        if len(table := pd.DataFrame(rows)):
            print(f"{title}, in seconds", table.round(4).to_string(index=False), sep="\n", flush=True)


if __name__ == "__main__":
    main()
