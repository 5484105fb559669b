"""Benchmark a training epoch, embedding and clustering on one CUDA GPU.

The epochs are those of `benchmark.py`: the paper's recipe with true labels, so that crossface and the peer embed and
train on the same images. The peer also takes `--workers N`, and each figure of the peer is its best over `--workers`.
Clustering and matching are timed on simulated embeddings, which are stored as training stores them.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import torch
from benchmark import COLUMNS, time_crossface_epochs, time_peer_epochs
from benchmark_clustering import EMBEDDING_SIZES, LARGE_FRAME_COUNT, Row, compute_crossface_labels, simulate_two_spectra
from sklearn.metrics import adjusted_rand_score

DEVICE = torch.device("cuda")


def time_epochs(manifest: Path, peer: Path | None, epoch_count: int, worker_counts: list[int]) -> pd.DataFrame:
    """Return the best figures of each implementation's epochs, and the duration of its first epoch."""
    runs = {
        name: time_crossface_epochs(manifest, epoch_count, [f"+trainer.cuda_graphs={value}"])
        for name, value in {"crossface": "false", "crossface, CUDA graphs": "true"}.items()
    }
    for count in worker_counts if peer else ():
        runs[f"peer, {count} workers"] = time_peer_epochs(peer, manifest, epoch_count, "--workers", str(count))[COLUMNS]
    return pd.DataFrame(
        {
            name: {**epochs.max(), "seconds": epochs["seconds"].min(), "first_epoch_seconds": epochs["seconds"][0]}
            for name, epochs in runs.items()
        }
    ).T


def time_clustering(image_count: int) -> Iterator[Row]:
    """Time each recipe's first and second labeling of `image_count` images a spectrum."""
    for recipe, embedding_size in EMBEDDING_SIZES.items():
        embeddings, subjects, spectra = simulate_two_spectra(image_count, LARGE_FRAME_COUNT, embedding_size, DEVICE)
        row: Row = {"recipe": recipe, "images": image_count}
        for column in ("first_seconds", "seconds"):
            torch.cuda.synchronize()
            start = time.perf_counter()
            labels = compute_crossface_labels(recipe, embeddings, spectra)
            row[column] = time.perf_counter() - start
        yield row | {"adjusted_rand": adjusted_rand_score(subjects, labels)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, help="a directory with a manifest.csv; without it, no epoch is timed")
    parser.add_argument("--peer", type=Path, help="a script to time an epoch against; it needs --data")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--workers", type=int, nargs="+", default=[4, 8, 16], help="the peer's loader processes")
    parser.add_argument("--scale", type=int, nargs="*", default=[100_000], help="images a spectrum, for clustering")
    args = parser.parse_args()
    if args.peer and not args.data:
        parser.error("--peer needs --data")
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA GPU")

    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", flush=True)
    if args.data:
        table = time_epochs(args.data / "manifest.csv", args.peer, args.epochs, args.workers)
        print("An epoch", table.round(2).to_string(), sep="\n", flush=True)
        if args.peer:
            ours, peer = table[~(is_peer := table.index.str.startswith("peer"))], table[is_peer]
            speedups = {
                "epoch": peer["seconds"].min() / ours["seconds"],
                "embedding": ours["embed_images_per_s"] / peer["embed_images_per_s"].max(),
            }
            print("Speedup", pd.DataFrame(speedups).round(1).to_string(), sep="\n", flush=True)
    if rows := [row for image_count in args.scale for row in time_clustering(image_count)]:
        print("Clustering and matching", pd.DataFrame(rows).round(3).to_string(index=False), sep="\n")


if __name__ == "__main__":
    main()
