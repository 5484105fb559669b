"""Compare the framing of detected faces with that of their landmarks, by alignment, spectrum and pose.

python experiments/detection_framing.py MANIFEST [--detector FILE] [--frame-scale 3]

It uses the training and validation rows that have five landmarks. Errors are percentages of the side of the crop at
`crop.margin=0`: `across` is the box's offset in the direction of the turn, `scale` is positive if the box is too large,
and `error` is the RMS distance between the landmarks' positions in the two crops. `uncorrected` is `error` for the
detector's own box.
"""

import argparse
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
from PIL import Image

from crossface.data.decoding.images import ImageError, decode_image
from crossface.data.faces.alignment import NO_GEOMETRY, Alignment, CropConfig, compute_square_transform
from crossface.data.faces.detection import convert_frame, find_faces, get_detector_weights
from crossface.data.faces.face_checks import extract_face
from crossface.data.faces.framing import correct_boxes
from crossface.data.faces.head_pose import fit_yaws
from crossface.data.loading import load_dataset
from crossface.data.samples import BOX, LANDMARKS
from crossface.data.thermal.intensity import DEFAULT_CAMERA

MIN_TURNED_YAW = 20  # degrees
NO_LANDMARKS, NO_BOX = np.split(NO_GEOMETRY, [len(LANDMARKS)])


def measure_framing(box: np.ndarray, landmarks: np.ndarray, config: CropConfig, direction: float) -> dict[str, float]:
    """Return the errors of the (4,) `box` against the (5, 2) `landmarks`. `direction` is the sign of `across`."""
    transforms = [
        compute_square_transform(geometry, (1, 1), config)
        for geometry in (np.r_[landmarks.ravel(), NO_BOX], np.r_[NO_LANDMARKS, box])
    ]
    expected, actual = (np.linalg.solve(matrix[:, :2], (landmarks - matrix[:, 2]).T).T for matrix in transforms)
    across, down = (expected - actual).mean(axis=0)
    return {
        "across": across * direction,
        "down": down,
        "scale": np.hypot(*transforms[1][:, 0]) / np.hypot(*transforms[0][:, 0]) - 1,
        "error": np.sqrt(np.square(expected - actual).sum(axis=1).mean()),
    }


def is_refused(image: Image.Image, spectrum: str, box: np.ndarray, config: CropConfig) -> bool:
    """Return whether the face checks refuse the crop of `box`."""
    try:
        extract_face(image, spectrum, config, np.r_[NO_LANDMARKS, box], DEFAULT_CAMERA)
    except ImageError:
        return True
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--detector", type=Path, help="YuNet's file; by default it is downloaded")
    parser.add_argument("--frame-scale", type=float, default=1, help="pad each image to this many times its size")
    parser.add_argument("--step", type=int, default=1, help="use every STEP-th row")
    arguments = parser.parse_args()
    dataset, weights = load_dataset("manifest", root=arguments.manifest), get_detector_weights(arguments.detector)
    table = dataset.table[dataset.table["split"] != "test"].dropna(subset=LANDMARKS)[:: arguments.step]

    rows = []
    for file, (_, sample) in zip(dataset.resolve_paths(table["path"]), table.iterrows(), strict=True):
        spectrum = sample["spectrum"]
        pixels = np.asarray(convert_frame(decode_image(Path(file), spectrum), spectrum, dataset.camera))
        padding = round(len(pixels) * (arguments.frame_scale - 1) / 2)
        image = Image.fromarray(np.pad(pixels, [(padding, padding), (padding, padding), (0, 0)][: pixels.ndim], "edge"))
        landmarks = sample[LANDMARKS].to_numpy(float).reshape(-1, 2) + padding
        (yaw,), faces = fit_yaws(landmarks[None]), find_faces(image, spectrum, weights)
        pose, direction = ("turned", np.sign(yaw)) if abs(yaw) > MIN_TURNED_YAW else ("frontal", 1)
        for alignment in get_args(Alignment):
            row = {"alignment": alignment, "spectrum": spectrum, "pose": pose, "one face": len(faces) == 1}
            if len(faces) == 1:
                config = CropConfig(size=112, margin=0, grey=False, alignment=alignment)
                detected_box, turn = faces[0, : len(BOX)], faces[0, -1]
                box = correct_boxes(detected_box, turn, spectrum, alignment)
                row |= measure_framing(box, landmarks, config, direction)
                row["uncorrected"] = measure_framing(detected_box, landmarks, config, direction)["error"]
                row["refused"] = float(is_refused(image, spectrum, box, config))
            rows.append(row)
    groups = pd.DataFrame(rows).groupby(["alignment", "spectrum", "pose"])
    print((100 * groups.mean()).round(1).assign(images=groups.size()).to_string())


if __name__ == "__main__":
    main()
