"""Count the images that the face checks reject, as they are and after each kind of damage.

    python experiments/benchmark_face_checks.py MANIFEST...

Only held-out rows are used. Each cell is the percentage rejected alone, then in a dataset's audit of samples of 32.
"""

import argparse
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from PIL import Image

from crossface.data import load_dataset
from crossface.data.decoding.images import ImageError, decode_image
from crossface.data.faces.alignment import NO_GEOMETRY, CropConfig, Floats, crop_face
from crossface.data.faces.face_checks import Face, find_face_error, find_shared_faults
from crossface.data.faces.geometry import normalize_geometry
from crossface.data.samples import GEOMETRY
from crossface.data.thermal.intensity import DEFAULT_CAMERA

CONFIG, SAMPLE_SIZE = CropConfig(size=112, margin=0.12, grey=True), 32

type Sample = tuple[Image.Image, Floats]


def embed_in_frame(image: Image.Image, geometry: Floats) -> Sample:
    """Pad `image` with its edge pixels to a portrait frame of twice its width."""
    pixels, side = np.asarray(image), image.width
    padding = [(side // 2, side * 13 // 6 - image.height), (side // 3, side - side // 3), (0, 0)]
    return Image.fromarray(np.pad(pixels, padding[: pixels.ndim], "edge")), NO_GEOMETRY


DAMAGES: dict[str, Callable[[Image.Image, Floats], Sample]] = {
    "as given": lambda image, geometry: (image, geometry),
    "no geometry": lambda image, geometry: (image, NO_GEOMETRY),
    "on its side": lambda image, geometry: (image.transpose(Image.Transpose.ROTATE_90), NO_GEOMETRY),
    "upside down": lambda image, geometry: (image.transpose(Image.Transpose.ROTATE_180), NO_GEOMETRY),
    "in a frame": embed_in_frame,
    "x, y, w, h": lambda image, geometry: (image, np.r_[geometry[:12], geometry[12:] - geometry[10:12]]),
}


def measure_rejections(samples: list[Sample], spectrum: str) -> str:
    """Return the percentages of `samples` that are rejected alone, and alone or in an audit."""
    images, faces = [], []
    for image, geometry in samples:
        with suppress(ImageError):
            row = np.array(normalize_geometry(geometry.tolist()))
            faces.append(Face(row, crop_face(image, spectrum, CONFIG, row)))
            images.append(image)
    options = spectrum, CONFIG, DEFAULT_CAMERA
    accepted = {index for index, face in enumerate(faces) if not find_face_error(face, images[index], *options)}
    audited = set(accepted)
    for start in range(0, len(faces), SAMPLE_SIZE):
        faults = find_shared_faults(faces[start : start + SAMPLE_SIZE], images[start:].__getitem__, *options)
        audited -= {start + index for indices in faults.values() for index in indices}
    return " / ".join(f"{100 - 100 * len(indices) / len(samples):.1f}" for indices in (accepted, audited))


def main() -> None:
    """Print a Markdown row for each manifest and spectrum."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifests", nargs="+")
    parser.add_argument("--count", type=int, default=96, help="the maximum number of images in a row")
    arguments = parser.parse_args()
    print("| data | images |", " | ".join(DAMAGES), "|")
    for manifest in arguments.manifests:
        dataset = load_dataset("manifest", root=manifest)
        for spectrum, group in dataset.table[dataset.table["split"] != "train"].groupby("spectrum"):
            rows = group[: arguments.count]
            images = [decode_image(dataset.root / path) for path in rows["path"]]
            samples = list(zip(images, rows[GEOMETRY].to_numpy(float), strict=True))
            cells = [
                measure_rejections([damage(*sample) for sample in samples], str(spectrum))
                if name != "x, y, w, h" or rows["box_x1"].notna().all()
                else ""
                for name, damage in DAMAGES.items()
            ]
            print(f"| {dataset.root.name}, {spectrum} | {len(rows)} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
