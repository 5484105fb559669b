"""`data=demo`: a seeded dataset of synthetic faces, written once as image files with a manifest."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field

from crossface.data.cache.directory import get_cache_entry
from crossface.data.readers.manifest import read_manifest
from crossface.data.samples import LANDMARKS, Dataset
from crossface.data.spectra import THERMAL, VISIBLE
from crossface.data.synthetic.faces import SyntheticSubject, render_face
from crossface.data.synthetic.heads import Hairstyle, render_head
from crossface.plugins import register
from crossface.runtime.files import write_atomically
from crossface.runtime.progress import create_progress_bar
from crossface.validation import ConfigModel

VERSION = 1  # increment whenever the same config renders different images
CONDITIONS = ("baseline", "expression", "glasses", "baseline", "expression", "baseline")
PROBE_CONDITIONS = ("baseline", "pose", "hair", "expression", "glasses", "pose")  # with `max_yaw` and `hair_change`
VISIT_LENGTH = 3  # training frames
HAIR_DRIFT = 0.15  # the `change` of a subject's own hairstyle from visit to visit
SPLITS = ("train", "val", "test")


class DemoConfig(ConfigModel):
    """The keys of `conf/data/demo.yaml`. Without `max_yaw` and `hair_change`, faces are frontal and have no clips."""

    train_people: int = Field(ge=0)
    val_people: int = Field(ge=0)
    test_people: int = Field(ge=0)
    frames: int = Field(ge=1)
    image_size: int = Field(ge=32, le=1024)
    seed: int = Field(ge=0)
    max_yaw: float = Field(default=0, ge=0, le=60)
    hair_change: float = Field(default=0, ge=0, le=1)

    @property
    def has_visits(self) -> bool:
        """Whether heads are rendered in three dimensions, in visits that each form a clip."""
        return bool(self.max_yaw or self.hair_change)


class _Frame(NamedTuple):
    number: int  # within its subject and spectrum
    spectrum: str
    condition: str
    image: Image.Image
    landmarks: NDArray[np.float64]
    visit: int = 0


@register("reader", "demo")
def read_demo(**options: float) -> Dataset:
    """Return the synthetic dataset for `options`, the fields of `DemoConfig`. It is rendered into the cache once."""
    config = DemoConfig.model_validate(options)
    values = config.model_dump(exclude_defaults=not config.has_visits).values()
    with get_cache_entry("-".join(map(str, [f"demo-v{VERSION}", *values])).replace(".", "p")) as directory:
        if not (directory / "manifest.csv").exists():
            write_demo(directory, config)
    return read_manifest(directory)


def write_demo(directory: Path, config: DemoConfig) -> None:
    """Render the images of `config` into `directory`, then write `manifest.csv`.

    A subject's images do not depend on the subject counts.
    """
    counts = (config.train_people, config.val_people, config.test_people)
    subjects = [(split, index) for split, count in zip(SPLITS, counts, strict=True) for index in range(count)]
    rows = []
    with (
        ThreadPoolExecutor(os.cpu_count()) as pool,
        create_progress_bar("Drawing faces", len(subjects), "people") as progress_bar,
    ):
        for subject_rows in pool.map(lambda subject: _write_subject(directory, config, *subject), subjects):
            rows += subject_rows
            progress_bar.update()
    with write_atomically(directory / "manifest.csv") as temporary_file:
        table = pd.DataFrame(rows, columns=["path", "spectrum", "subject", "split", "condition", "clip", *LANDMARKS])
        table = table if config.has_visits else table.drop(columns="clip")
        table.to_csv(temporary_file, index=False, float_format="%.2f")


def _write_subject(directory: Path, config: DemoConfig, split: str, index: int) -> list[list[object]]:
    rng = np.random.default_rng([config.seed, SPLITS.index(split), index])
    appearance, subject = SyntheticSubject.sample(rng), f"{split}{index:04}"
    (directory / subject).mkdir(parents=True, exist_ok=True)
    if config.has_visits:
        frames = (_render_training_visits if split == "train" else _render_held_out_visits)(appearance, config, rng)
    else:
        frames = _render_frontal_frames(appearance, config, rng, split == "train")
    rows: list[list[object]] = []
    for frame in frames:
        path = f"{subject}/{frame.spectrum}{frame.number:03}.png"
        clip = f"{subject}/{frame.spectrum}-visit{frame.visit}"
        frame.image.save(directory / path, compress_level=1)
        rows.append([path, frame.spectrum, subject, split, frame.condition, clip, *frame.landmarks.ravel()])
    return rows


def _render_frontal_frames(
    subject: SyntheticSubject, config: DemoConfig, rng: np.random.Generator, is_training: bool
) -> Iterator[_Frame]:
    wears_glasses = not is_training or rng.random() < 0.25
    for number in range(config.frames):
        condition = CONDITIONS[number % len(CONDITIONS)]
        condition = "expression" if condition == "glasses" and not wears_glasses else condition
        for spectrum in (VISIBLE, THERMAL):
            if spectrum == VISIBLE and not is_training and condition != "baseline":
                continue  # gallery images have a neutral expression
            image, landmarks = render_face(
                subject,
                rng,
                size=config.image_size,
                thermal=spectrum != VISIBLE,
                smile=rng.uniform(0.6, 1) if condition == "expression" else 0,
                glasses=condition == "glasses",
            )
            yield _Frame(number, spectrum, condition, image, landmarks)


def _render_training_visits(
    subject: SyntheticSubject, config: DemoConfig, rng: np.random.Generator
) -> Iterator[_Frame]:
    """Yield visits of a frontal frame and a turn to each side. The two spectra share no visit."""
    wears_glasses = rng.random() < 0.25
    for spectrum in (VISIBLE, THERMAL):
        for visit, start in enumerate(range(0, config.frames, VISIT_LENGTH)):
            is_hair_changed = visit > 0 and rng.random() < config.hair_change
            hairstyle, side = _sample_hairstyle(subject, rng, is_hair_changed), rng.choice([-1, 1])
            frontal = "baseline" if visit == 0 else "glasses" if wears_glasses and visit % 2 else "expression"
            for number in range(start, min(start + VISIT_LENGTH, config.frames)):
                condition = frontal if number == start else "pose" if config.max_yaw else "expression"
                rendered = _render_condition(
                    subject, config, rng, spectrum, condition, hairstyle, side * (-1) ** number
                )
                yield _Frame(number, spectrum, "hair" if is_hair_changed else condition, *rendered, visit)


def _render_held_out_visits(
    subject: SyntheticSubject, config: DemoConfig, rng: np.random.Generator
) -> Iterator[_Frame]:
    """Yield a neutral, frontal gallery image for each cycle of probes. Each `hair` probe is a visit of its own."""
    disabled = {"pose": not config.max_yaw, "hair": not config.hair_change}
    conditions = [condition for condition in PROBE_CONDITIONS if not disabled.get(condition)]
    gallery_hairstyle, probe_hairstyle = (_sample_hairstyle(subject, rng, False) for _ in range(2))
    side = int(rng.choice([-1, 1]))
    for number in range(config.frames):
        condition = conditions[number % len(conditions)]
        if condition == "baseline":
            rendered = _render_condition(subject, config, rng, VISIBLE, condition, gallery_hairstyle, side)
            yield _Frame(number, VISIBLE, condition, *rendered)
        hairstyle = _sample_hairstyle(subject, rng, True) if condition == "hair" else probe_hairstyle
        side = -side if condition == "pose" else side
        rendered = _render_condition(subject, config, rng, THERMAL, condition, hairstyle, side)
        yield _Frame(number, THERMAL, condition, *rendered, number if condition == "hair" else 0)


def _sample_hairstyle(subject: SyntheticSubject, rng: np.random.Generator, is_changed: bool) -> Hairstyle:
    """Return nearly the subject's own hairstyle or, if `is_changed`, an independent haircut or a hood."""
    has_hood = is_changed and rng.random() < 0.5
    return Hairstyle.sample(subject, rng, change=1 if is_changed else HAIR_DRIFT, has_hood=has_hood)


def _render_condition(
    subject: SyntheticSubject,
    config: DemoConfig,
    rng: np.random.Generator,
    spectrum: str,
    condition: str,
    hairstyle: Hairstyle,
    side: int,
) -> tuple[Image.Image, NDArray[np.float64]]:
    """Render one frame. Under the condition `pose` the head turns by half of `max_yaw` or more, with `side`'s sign."""
    return render_head(
        subject,
        rng,
        size=config.image_size,
        thermal=spectrum != VISIBLE,
        smile=rng.uniform(0.6, 1) if condition == "expression" else 0,
        glasses=condition == "glasses",
        yaw=side * config.max_yaw * rng.uniform(0.5, 1) if condition == "pose" else rng.normal(0, 3),
        hairstyle=hairstyle,
    )
