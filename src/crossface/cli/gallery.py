"""`crossface people` and `remove`, which load no model and therefore do not import torch."""

import json
from argparse import Namespace

from crossface.recognition.gallery.gallery_file import GalleryFile
from crossface.reporting.terminal import format_count, print_table


def run_people(options: Namespace) -> None:
    """Print each subject of `options.gallery` with its image count per spectrum."""
    subjects = GalleryFile(options.gallery).people()
    if options.json:
        for subject, image_counts in subjects.items():
            print(json.dumps({"subject": subject, "images": image_counts}))
        return
    spectra = sorted(set().union(*subjects.values()))
    rows = ([subject, *(counts.get(spectrum, 0) for spectrum in spectra)] for subject, counts in subjects.items())
    print_table(["Subject", *(f"{spectrum} images" for spectrum in spectra)], rows, 1)
    print(f"{options.gallery} holds {format_count(len(subjects), 'person', 'people')}.")


def run_remove(options: Namespace) -> None:
    """Erase `options.subjects` from `options.gallery`, and print the numbers of erased subjects and images."""
    image_count, subject_count = GalleryFile(options.gallery).remove(options.subjects), len(set(options.subjects))
    summary = f"Erased {format_count(subject_count, 'person', 'people')}, with {format_count(image_count, 'image')}."
    print(json.dumps({"people": subject_count, "images": image_count}) if options.json else summary)
