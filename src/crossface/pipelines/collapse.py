"""Refusing a network whose training has destroyed its accuracy."""

from collections.abc import Mapping, Sequence
from typing import Any

from crossface.errors import CrossfaceError
from crossface.labeling.granularity import MAX_SPLIT_COUNT
from crossface.labeling.pseudo_labels import MIN_IDENTITY_COUNT

MIN_VALIDATION_SUBJECT_COUNT = 5  # with fewer, one subject decides the TAR
# The fractions of an earlier validation TAR below which the final one is a collapse. The best of several epochs is
# partly chance, so it gets the lower one.
MIN_INITIAL_FRACTION, MIN_PEAK_FRACTION = 0.5, 1 / 3
MIN_TAR_DROP = 0.1
MIN_IDENTITY_FRACTION = MIN_IMAGE_FRACTION = 0.5  # of their peak counts
INITIAL_MODELS = {"weights": "for the model of weights=", "before_training": "before training"}
ADVICE = (
    "No model was saved. Use the default recipe, fewer epochs, a lower optimizer.lr or another clustering.eps. "
    "To study the collapsed model, add evaluation.reject_collapse=false."
)


def reject_collapse(results: Mapping[str, Any], validation_subject_count: int, has_eps: bool) -> None:
    """Check a trained network by its validation metrics or, without enough validation subjects, by its labels.

    Args:
        results: The run's `epochs`, `validation` and `initial_validation` entries. Test metrics are never read.
        validation_subject_count: The number of subjects in the validation protocol.
        has_eps: Whether `clustering.eps` is set. Without it, fewer identities may only be a coarser granularity
            or joined views. Those keep the images labeled, and merge fewer than `MAX_SPLIT_COUNT` parts of a subject.

    Raises:
        CrossfaceError: Training has collapsed. The message gives the evidence.
    """
    if not results["epochs"]:
        return
    final: dict[str, Any] = next(iter(results.get("validation", {}).values()), {"tar_at_far": {}})
    far = next((far for far in ("0.01", "0.05") if final["tar_at_far"].get(far) is not None), None)
    if far and validation_subject_count >= MIN_VALIDATION_SUBJECT_COUNT:
        evidence = _describe_accuracy_loss(results, final["tar_at_far"][far], far)
    else:
        evidence = _describe_identity_loss(results["epochs"], has_eps)
    if evidence:
        raise CrossfaceError(f"Training collapsed: {evidence}. {ADVICE}")


def _describe_accuracy_loss(results: Mapping[str, Any], final_tar: float, far: str) -> str | None:
    references = [
        (INITIAL_MODELS[key], metrics, MIN_INITIAL_FRACTION)
        for key, metrics in results.get("initial_validation", {}).items()
    ]
    references += [
        (f"after epoch {epoch['epoch']}", epoch["val"], MIN_PEAK_FRACTION)
        for epoch in results["epochs"]
        if "val" in epoch
    ]
    for description, metrics, fraction in sorted(references, key=lambda entry: -entry[1]["tar_at_far"][far]):
        if final_tar < fraction * (tar := metrics["tar_at_far"][far]) and tar - final_tar >= MIN_TAR_DROP:
            return f"the validation TAR at {float(far):.0%} FAR is {final_tar:.1%}, and was {tar:.1%} {description}"
    return None


def _describe_identity_loss(epochs: Sequence[Mapping[str, Any]], has_eps: bool) -> str | None:
    last, peak = epochs[-1], max(epochs, key=lambda epoch: epoch["clusters"])
    if last["kept_labels"]:
        return f"the refresh of the last epoch ({last['epoch']}) lost too many identities to be used"
    if (count := last["clusters"]) >= MIN_IDENTITY_FRACTION * peak["clusters"]:
        return None
    evidence = f"the identities fell from {peak['clusters']:,} to {count:,}"
    if has_eps or count <= MIN_IDENTITY_COUNT or count * MAX_SPLIT_COUNT < peak["clusters"]:
        return evidence
    if last["images_used"] < MIN_IMAGE_FRACTION * peak["images_used"]:
        return f"{evidence}, and the labeled images from {peak['images_used']:,} to {last['images_used']:,}"
    return None
