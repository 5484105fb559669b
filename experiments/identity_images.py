"""Chen and Ross's Figure 6: test faces reconstructed patch by patch from their identity factors alone."""

from itertools import product
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from crossface.config.schema import validate_config
from crossface.data.cache.crops import cache_crops
from crossface.data.faces.alignment import CropConfig
from crossface.data.loading import load_dataset
from crossface.data.spectra import VISIBLE
from crossface.runs.directory import read_config
from crossface.subspace import HiddenFactorAnalysis

PATCH, STRIDE = (16, 25), (4, 10)  # (rows, columns); this order tiles 160 x 125 exactly
SUBJECT_COUNT = 3


def reconstruct_identity_images(
    train: np.ndarray, subjects: np.ndarray, spectra: np.ndarray, images: np.ndarray
) -> np.ndarray:
    """Reconstruct (n, height, width) `images` with one model per patch, fitted on `train`; overlaps are averaged."""
    sums, counts = np.zeros(images.shape), np.zeros(images.shape)
    axes = zip(images.shape[1:], PATCH, STRIDE, strict=True)
    for top, left in product(*(range(0, size - patch + 1, stride) for size, patch, stride in axes)):
        window = np.s_[:, top : top + PATCH[0], left : left + PATCH[1]]
        model = HiddenFactorAnalysis().fit(train[window].reshape(len(train), -1).astype(np.float32), subjects, spectra)
        reconstructed = model.inverse_transform(model.transform(images[window].reshape(len(images), -1)))
        sums[window] += reconstructed.reshape(len(images), *PATCH)
        counts[window] += 1
    return sums / counts


def draw_identity_images(run_directory: Path) -> Figure:
    """Plot the first `SUBJECT_COUNT` subjects of the run's first protocol that have images in both spectra."""
    config = validate_config({key: value for key, value in read_config(run_directory).items() if key != "provenance"})
    dataset = load_dataset(config.data)
    protocol, table = dataset.get_protocols(config.evaluation.split)[0], dataset.table
    scored = table.iloc[np.r_[protocol.gallery, protocol.probes]].assign(infrared=table["spectrum"] != VISIBLE)
    scored = scored.sort_values(["subject", "infrared", "condition"]).drop_duplicates(["subject", "infrared"])
    plotted = scored[scored.duplicated("subject", keep=False)].head(2 * SUBJECT_COUNT)
    train = table[(table["split"] == "train") & (table["subject"] != "")]

    crop = CropConfig(size=160, width=125, margin=config.crop.margin, grey=True)
    crops = cache_crops(dataset, np.r_[train.index, plotted.index], crop)
    train_crops, test_crops = (crops[rows.index.to_numpy()][..., 0] for rows in (train, plotted))
    reconstructed = reconstruct_identity_images(
        train_crops, train["subject"].to_numpy(str), train["spectrum"].to_numpy(str), test_crops
    )

    figure = Figure(figsize=(1.6 * len(test_crops), 4.4), layout="constrained")
    grid = figure.subplots(2, len(test_crops), subplot_kw={"xticks": [], "yticks": []})
    for axes, image in zip(grid.ravel(), [*test_crops, *reconstructed], strict=True):
        axes.imshow(image, cmap="gray")
    for axes, spectrum in zip(grid[0], plotted["spectrum"], strict=True):
        axes.set_title(spectrum)
    grid[0, 0].set_ylabel("Crop")
    grid[1, 0].set_ylabel("Identity component")
    return figure
