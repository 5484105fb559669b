"""`crossface enroll`, `identify` and `verify`."""

import json
import logging
from argparse import Namespace
from typing import Any

from crossface.cli.image_flags import build_reader, build_selection
from crossface.cli.messages import replace_config_keys
from crossface.errors import format_examples
from crossface.pipelines.inference.enroll import enroll_images
from crossface.pipelines.inference.identify import ProbeResult, identify_images
from crossface.pipelines.inference.verify import verify_pair
from crossface.recognition.decisions.thresholds import Threshold
from crossface.recognition.gallery import Gallery
from crossface.recognition.model_file import load_model
from crossface.reporting.terminal import format_count, print_table

log = logging.getLogger(__name__)

DECISION_LABELS = {True: "match", False: "no match", None: "no decision"}
ACCEPTED_LABELS = {True: "yes", False: "no", None: "-"}


def run_enroll(options: Namespace) -> None:
    """Add `options.paths` to `options.gallery`, and print a summary."""
    gallery = _open_gallery(options)
    result = enroll_images(gallery, build_selection(options), reader := build_reader(gallery.model, options))
    added_count, duplicate_count = len(result.added_subjects), result.duplicate_count
    if options.json:
        counts = {"added": added_count, "already_enrolled": duplicate_count, "failed": len(reader.failed_files)}
        print(json.dumps(counts | {"people": result.subject_count}))
    else:
        summary = f"Enrolled {format_count(added_count, 'image')}"
        if subjects := dict.fromkeys(result.added_subjects):
            summary += f" of {format_count(len(subjects), 'person', 'people')}: {format_examples(subjects)}"
        print(f"{summary}. {duplicate_count:,} already there." if duplicate_count else f"{summary}.")
        print(f"{options.gallery} holds {format_count(result.subject_count, 'person', 'people')}.")
    reader.check_failures()


def run_identify(options: Namespace) -> None:
    """Print the candidates for each face in `options.paths` as soon as its chunk has been searched."""
    gallery, far, bases = _open_gallery(options), _select_far(options), dict[str, None]()
    reader = build_reader(gallery.model, options)
    for result in identify_images(gallery, build_selection(options), reader, options.top, far, options.threshold):
        bases[result.threshold.basis] = None
        if options.json:
            print(json.dumps(_serialize_probe(result) | _serialize_threshold(result.threshold, far)), flush=True)
        elif result.candidates:
            _print_candidates(result)
    for basis in bases:
        log.info(basis)
    reader.check_failures()


def run_verify(options: Namespace) -> None:
    """Print the score and the decision for `options.visible` and `options.thermal`."""
    reader, far = build_reader(load_model(options.weights, options.device), options), _select_far(options)
    files = options.visible, options.thermal
    result = verify_pair(reader, *files, options.spectrum, options.cropped, far, options.threshold)
    score, threshold = result.scores.item(), Threshold.from_score(result.thresholds.item(), result.bases.item())
    accepted = threshold.accepts(score)
    if options.json:
        print(json.dumps({"score": score, "accepted": accepted} | _serialize_threshold(threshold, far)))
    else:
        print(f"Score {score:.4f}: {DECISION_LABELS[accepted]}{_format_threshold(threshold)}")
    log.info(threshold.basis)


def _open_gallery(options: Namespace) -> Gallery:
    return Gallery(options.gallery, options.weights and load_model(options.weights, options.device), options.device)


def _select_far(options: Namespace) -> float | None:
    return options.far if options.threshold is None else None  # --far has a default


def _serialize_threshold(threshold: Threshold, far: float | None) -> dict[str, Any]:
    if threshold.score is None:
        return {"threshold": None, "far": None, "reason": threshold.basis}
    return {"threshold": threshold.score, "far": far}


def _serialize_probe(result: ProbeResult) -> dict[str, Any]:
    box = {} if result.box is None else {"box": result.box}
    error = {} if result.error is None else {"error": replace_config_keys(result.error)}
    candidates = list(map(vars, result.candidates))
    span = {} if result.span is None else vars(result.span)
    return {"probe": result.path, **span, **box, **error, "match": result.match, "candidates": candidates}


def _format_threshold(threshold: Threshold) -> str:
    return f", at a threshold of {threshold.score:.4f}" if threshold.score is not None else ""


def _format_time(seconds: float) -> str:
    """Format `seconds` as M:SS.S, or H:MM:SS.S from one hour."""
    minutes, tenths = divmod(round(10 * seconds), 600)
    return (f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else str(minutes)) + f":{tenths / 10:04.1f}"


def _print_candidates(result: ProbeResult) -> None:
    location = ", the face at {:.0f}, {:.0f} to {:.0f}, {:.0f}".format(*result.box) if result.box else ""
    if span := result.span:
        location = f", {_format_time(span.start_time)} to {_format_time(span.end_time)}{location}"
    decision = DECISION_LABELS[result.candidates[0].accepted] + (f" with {result.match}" if result.match else "")
    print(f"{result.path}{location}: {decision}{_format_threshold(result.threshold)}")
    rows = [
        [rank, candidate.subject, f"{candidate.score:.4f}", ACCEPTED_LABELS[candidate.accepted]]
        for rank, candidate in enumerate(result.candidates, 1)
    ]
    print_table(["Rank", "Subject", "Score", "Accepted"], rows, 2)
