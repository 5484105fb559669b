"""Finding the config keys that have no effect on a job."""

import logging
from collections.abc import Sequence

import pandas as pd

from crossface.config.overrides import get_override_group, get_override_key
from crossface.config.schema import RunConfig
from crossface.errors import CrossfaceError, format_examples
from crossface.networks.regions import MAX_INNER_SPAN
from crossface.plugins import BUILT_IN

log = logging.getLogger(__name__)

LABEL_GROUPS = {"labeler", "clustering", "clusterer", "matcher"}
STEP_GROUPS = {"loss", "losses", "bank", "optimizer", "scheduler", "sampler", "augment", "augmentation", "callbacks"}
LEARNING_GROUPS = {*STEP_GROUPS, "selection", "retain", "freeze_visible", "freeze_network"}
NETWORK_GROUPS = {"backbone", "attention", "regions", "model", "head", "template", *LEARNING_GROUPS}
REFRESH_KEYS = {"clustering.collapse_guard", "clustering.follow_radius"}
BUILT_IN_HEAD_KEYS = {
    *("model.template_size", "retain.template"),
    *(f"template.{key}" for key in ("whitening", "cohort", "view_penalty", "occlusion")),
}
SUBSPACE_GROUPS = {"subspace", "cascade", "baseline"}
FITTED_VISIBLE_KEYS = {"head", "template", "model.template_size", "retain.template", "bank.momentum"}
SELECTION_OPTIONS = {"selection.max_images", "selection.lazy_crops"}
EPOCH_EVALUATION_KEYS = {"evaluation.before_training", "evaluation.reject_collapse"}
COMMON_TRAINER_KEYS = {
    f"trainer.{key}" for key in ("accelerator", "devices", "enable_progress_bar", "limit_val_batches")
}


def reject_unused_overrides(config: RunConfig, overrides: Sequence[str], command: str) -> None:
    """Raise CrossfaceError if one of `overrides` has no effect on `command`; without `strict`, or on a resume, warn."""
    reasons = {override: _explain_unused(config, get_override_key(override), command) for override in overrides}
    if unused := format_examples(f"{override} ({reason})" for override, reason in reasons.items() if reason):
        if config.strict and not config.resume:
            raise CrossfaceError(f"These overrides would do nothing: {unused}. Drop them, or add strict=false.")
        log.warning("In this run, these overrides do nothing: %s.", unused)


def serialize_effective_config(config: RunConfig) -> str:
    """Return a string that is equal for two configs if they differ only in keys that have no effect on training."""
    flat = pd.json_normalize(config.model_dump()).iloc[0].sort_index()
    return repr({key: value for key, value in flat.items() if not _explain_unused(config, str(key), "train")})


def _explain_unused(config: RunConfig, key: str, command: str) -> str | None:
    """Return the condition under which `key` has no effect, or None if it has one."""
    group = get_override_group(key)
    epoch_keys = {*EPOCH_EVALUATION_KEYS, *([key] if group == "trainer" else [])} - COMMON_TRAINER_KEYS
    if command == "evaluate":
        training_keys = {*LABEL_GROUPS, *LEARNING_GROUPS, *epoch_keys, "mode", "recipe", "backbone.weights"}
        rules = [("in evaluation", True, training_keys)]
    else:
        network_keys = {*NETWORK_GROUPS, *epoch_keys, *REFRESH_KEYS}
        other_learner = "baseline" if config.method == "cascade" else "cascade"
        other_method_keys = SUBSPACE_GROUPS if config.method == "mpa" else {*network_keys, other_learner}
        built_in_labeler_keys = set() if key == "clustering.collapse_guard" else LABEL_GROUPS - {"labeler"}
        has_inner_window = any(window.span <= MAX_INNER_SPAN for window in config.regions.windows.values())
        step_keys = {*STEP_GROUPS, *epoch_keys, *REFRESH_KEYS, "retain.network"} - {"trainer.precision"}
        view_keys = {"template.view_penalty", *["clustering.join_views"] * (config.method == "mpa")}
        rules = [
            (f"with method={config.method}", True, other_method_keys),
            ("with mode=supervised", config.mode == "supervised", LABEL_GROUPS),
            ("with labeler=", config.labeler != BUILT_IN, built_in_labeler_keys),
            ("with head=", config.head != BUILT_IN, BUILT_IN_HEAD_KEYS),
            ("with freeze_network=true", config.freeze_network, step_keys),
            ("without a window on the face, as in regions=head_and_face", not has_inner_window, {"template.occlusion"}),
            ("with weights=", bool(config.weights), {"backbone.weights"}),
            ("without weights=", not config.weights, {"retain"}),
            ("with freeze_visible=true", config.freeze_visible, FITTED_VISIBLE_KEYS),
            ("without clustering.eps", not config.clustering.eps, {"clustering.follow_radius"}),
            ("without model.template_size", not config.model.template_size, {"template.whitening", "template.cohort"}),
            ("without template.views", not (config.template.views or config.freeze_visible), view_keys),
            ("without selection.frames_per_group", not config.selection.frames_per_group, SELECTION_OPTIONS),
            ("with optimizer._target_", "_target_" in (config.optimizer.model_extra or {}), {"optimizer.name"}),
            ("with scheduler=", bool(config.scheduler), {"optimizer.schedule"}),
            ("with sampler=", config.sampler != BUILT_IN, {"optimizer.images_per_identity"}),
            ("with augmentation=", config.augmentation != BUILT_IN, {"augment"}),
        ]
    rules.append(("with report.enabled=false", not config.report.enabled, {"report.faces", "report.by"}))
    return next((condition for condition, applies, keys in rules if applies and keys & {key, group}), None)
