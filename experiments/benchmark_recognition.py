"""Benchmark gallery search, metrics and startup against peer implementations. Run it on an idle machine.

The gallery is simulated: random templates with the mean and covariance of the model's own visible templates of
synthetic faces, and those faces among them. The probes are the model's templates of their simulated thermal images.
The peer of a whole `identify` or `verify` command is `python -c "import torch"`.
"""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_curve
from study import run_crossface, run_experiments
from timing import time_implementations

import crossface
from crossface.data.readers.demo import read_demo
from crossface.evaluation.metrics import Verification, summarize_metrics
from crossface.recognition.scorer import Scorer

TOP_K = 10
PEER_SCORE_SCRIPT = (
    "import sys, pandas, sklearn.metrics as m; t = pandas.read_csv(sys.argv[1]); "
    "m.roc_curve(t.probe_subject_id == t.bio_ref_subject_id, t.score)"
)


def build_row(task: str, size: int, seconds: dict[str, float]) -> dict[str, object]:
    """Return a table row with each implementation's `seconds` and the speedup over the peer."""
    return {"work": task, "size": size, **seconds, "ratio": seconds.get("peer", np.nan) / seconds["ours"]}


def search_with_numpy(gallery: np.ndarray, probes: np.ndarray) -> np.ndarray:
    """Return the (probes, TOP_K) indices of the best `gallery` templates, by brute force."""
    scores = probes @ gallery.T
    best = np.argpartition(scores, -TOP_K, axis=1)[:, -TOP_K:]
    return np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1), axis=1), 1)


def time_gallery(run_directory: Path, size: int, directory: Path) -> list[dict[str, object]]:
    """Time enrollment and search in a gallery of `size` templates, stored under `directory`."""
    model, rng = crossface.load(run_directory), np.random.default_rng(0)
    dataset = read_demo(train_people=0, val_people=0, test_people=100, frames=6, image_size=128, seed=1)
    scorer, rows = Scorer(dataset, [model]), dataset.get_split_rows("test")
    vectors, visible = scorer.compute_templates(rows), (dataset.table["spectrum"] == "visible").to_numpy()
    crops, visible_templates = scorer.get_crops(model, rows)[rows], vectors[visible]
    probes = crossface.Templates(vectors[~visible], model.compute_facts(crops[~visible], "thermal"))[:500]
    coefficients = (
        rng.standard_normal((size - len(visible_templates), len(visible_templates)), dtype=np.float32)
        / len(visible_templates) ** 0.5
    )
    gallery_templates = np.r_[
        visible_templates, visible_templates.mean(0) + coefficients @ (visible_templates - visible_templates.mean(0))
    ]
    facts = model.compute_facts(crops[visible], "visible")
    enrolled = crossface.Templates(gallery_templates, np.resize(facts, size))
    gallery = crossface.open_gallery(file := directory / f"{size}.db", model)
    names = [f"{index:07}" for index in range(size)]
    rows = [
        build_row(
            "add templates",
            size,
            time_implementations({"ours": lambda: gallery.add(enrolled, names)}, 1)[0],
        )
    ]

    def search_gallery(batch: np.ndarray) -> list[list[int]]:
        return [[int(candidate.subject) for candidate in matches] for matches in gallery.search(batch, top=TOP_K)]

    rows.append(
        build_row(
            "the first search, which reads the file",
            size,
            time_implementations({"ours": lambda: search_gallery(probes[:1])}, 1)[0],
        )
    )
    for task, batches in {
        "500 probes at once": [probes],
        "100 probes, one by one": [probes[[index]] for index in range(100)],
    }.items():
        implementations = {"peer": partial(search_with_numpy, gallery_templates), "ours": search_gallery}
        seconds, matches = time_implementations(
            {name: lambda f=f, b=batches: np.vstack([*map(f, b)]) for name, f in implementations.items()}
        )
        rows.append(build_row(task, size, seconds) | {"same top ten": np.array_equal(matches["peer"], matches["ours"])})
    photo, probe = (dataset.resolve_paths(dataset.table["path"][rows])[0] for rows in (visible, ~visible))
    commands = {
        "crossface identify, one probe": ["identify", str(file), "--spectrum", "thermal", "--cropped", probe],
        "crossface verify": ["verify", "--weights", str(run_directory), "--cropped", photo, probe],
    }
    return [*rows, *(build_row(task, size, time_command(arguments)) for task, arguments in commands.items())]


def time_command(arguments: list[str]) -> dict[str, float]:
    """Time `crossface` with `arguments` against importing torch. The first round writes bytecode."""
    implementations = {
        "peer": lambda: subprocess.run([sys.executable, "-c", "import torch"], check=True),
        "ours": lambda: run_crossface(arguments, {"PYTHONDONTWRITEBYTECODE": ""}).check_returncode(),
    }
    return time_implementations(implementations, 4)[0]


def time_metrics(size: int, directory: Path) -> list[dict[str, object]]:
    """Time the verification metrics and `crossface score` on `size` scores against scikit-learn."""

    def compute_verification_metrics() -> object:
        verification = Verification.from_scores(scores, is_genuine)
        return summarize_metrics(verification, None, 0), verification.compute_roc()

    rng, rows = np.random.default_rng(0), []
    probes, references = np.divmod(np.arange(size), 1000)
    for task, is_genuine in {
        "half genuine": rng.random(size) < 0.5,
        "1% genuine": probes % 100 == references % 100,
    }.items():
        scores = rng.standard_normal(size) + 3 * is_genuine
        seconds = time_implementations(
            {"peer": partial(roc_curve, is_genuine, scores), "ours": compute_verification_metrics}, 2
        )[0]
        rows.append(build_row(f"verification metrics, {task}", size, seconds))
    keys = {"probe_key": probes, "probe_subject_id": probes % 100}
    keys |= {"bio_ref_key": references, "bio_ref_subject_id": references % 100}
    table = pd.DataFrame({name: pd.Categorical(cells).rename_categories("s{}".format) for name, cells in keys.items()})
    table.assign(score=scores.round(8)).to_csv(file := directory / "scores.csv", index=False)
    implementations = {
        "peer": lambda: subprocess.run([sys.executable, "-c", PEER_SCORE_SCRIPT, file], check=True),
        "ours": lambda: run_crossface(["score", str(file), "--json"], {}).check_returncode(),
    }
    return [*rows, build_row("crossface score", size, time_implementations(implementations, 2)[0])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--weights", type=Path, help="a run; by default, one epoch on the synthetic faces")
    parser.add_argument("--templates", type=int, nargs="*", default=[10_000, 100_000])
    parser.add_argument("--scores", type=int, nargs="*", default=[100_000, 10_000_000])
    args = parser.parse_args()
    rows = [build_row("crossface --help", 1, time_implementations({"ours": lambda: run_crossface(["--help"], {})})[0])]
    with tempfile.TemporaryDirectory() as name:
        run_directory = args.weights or Path(name) / "run"
        if args.templates and not args.weights:
            run_experiments({run_directory: ["trainer.max_epochs=1", "report.enabled=false"]})
        rows += [row for size in args.templates for row in time_gallery(run_directory, size, Path(name))]
        rows += [row for size in args.scores for row in time_metrics(size, Path(name))]
    print("In seconds", pd.DataFrame(rows).round(3).to_string(index=False, na_rep=""), sep="\n")


if __name__ == "__main__":
    main()
