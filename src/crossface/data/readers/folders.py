"""`data=folders`: images whose paths encode their spectrum and, optionally, their subject."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Annotated

import pandas as pd
from pydantic import Field, NonNegativeInt, validate_call

from crossface.data.problems import report_warning
from crossface.data.readers import patterns, tree
from crossface.data.readers.manifest import validate_rows
from crossface.data.readers.splits import SplitMethod, assign_splits
from crossface.data.samples import Dataset
from crossface.data.spectra import NIR, SPECTRA, THERMAL, VISIBLE
from crossface.errors import CrossfaceError, format_examples
from crossface.plugins import register

Fraction = Annotated[float, Field(ge=0, le=1)]


@register("reader", "folders")
@validate_call(config={"coerce_numbers_to_str": True})
def read_folders(
    *,
    root: Path | None,
    pattern: str | None,
    visible: str | None,
    thermal: str | None,
    nir: str | None,
    test_share: Fraction,
    val_share: Fraction,
    seed: NonNegativeInt,
    split_method: SplitMethod = "rank",
) -> Dataset:
    """Read a directory tree. Images that match no pattern are dropped with a warning.

    `conf/data/folders.yaml` describes the arguments. The default of `split_method` serves stored runs.

    Raises:
        CrossfaceError: If a pattern is invalid or matches nothing, visible or infrared images are missing, or there are
            too few subjects for the splits.
    """
    root = tree.resolve_root(root, "folders", "visible/ and thermal/, or the tree that data.pattern describes.")
    spectrum_patterns = {
        spectrum: spectrum_pattern
        for spectrum, spectrum_pattern in {VISIBLE: visible, THERMAL: thermal, NIR: nir}.items()
        if spectrum_pattern
    }
    if spectrum_patterns and pattern:
        raise CrossfaceError("Give data.pattern, or data.visible with data.thermal or data.nir, and not both.")
    list_images = cache(tree.list_images)  # the patterns of different spectra often share a directory
    results = [
        _match_pattern(root, spectrum_pattern, spectrum, list_images)
        for spectrum, spectrum_pattern in spectrum_patterns.items()
    ]
    results = results or [_match_pattern(root, pattern or "{spectrum}", None, list_images)]
    table = pd.concat([matches for matches, _ in results]).fillna("")
    unmatched_paths = sorted(set().union(*(paths for _, paths in results)) - set(table["path"]))
    report_warning("Images that do not fit the pattern are left out", unmatched_paths)

    has_split_field = "split" in table
    table = validate_rows(root, table.set_axis(pd.Index(table["path"].to_numpy())))
    if not (visible_rows := table["spectrum"] == VISIBLE).any() or visible_rows.all():
        raise CrossfaceError(
            f"{root} needs visible and infrared images, and has {format_examples(table['spectrum'].unique())} "
            f"ones only. Name a spectrum's directory {', '.join(SPECTRA)}, "
            "or point data.visible and data.thermal at the two."
        )
    if not has_split_field and (table["subject"] != "").any():
        table = table.assign(split=assign_splits(table, test_share, val_share, seed, split_method))
    return Dataset(root, table)


def _match_pattern(
    root: Path, pattern: str, spectrum: str | None, list_images: Callable[[Path], pd.Series]
) -> tuple[pd.DataFrame, list[str]]:
    """Return the rows that match `pattern`, and the paths of all images that were tested against it."""
    key, pattern = f"data.{spectrum or 'pattern'}", pattern.replace("\\", "/")
    literal_prefix, remainder = (pattern, "") if (root / pattern).is_dir() else patterns.get_literal_prefix(pattern)
    if not (directory := root / Path(literal_prefix).expanduser()).is_dir():
        raise CrossfaceError(
            f"{key} names {directory}, which is not a directory. Give a path relative to data.root, or an absolute one."
        )
    paths = list_images(directory)
    table = tree.parse_path_fields(paths, patterns.compile_pattern(remainder))
    if ("spectrum" in table) == bool(spectrum):
        raise CrossfaceError(f"{key} must {'not ' * bool(spectrum)}hold {{spectrum}} (got {pattern}).")
    if table.empty:
        raise CrossfaceError(
            f"No image in {directory} fits {remainder}. It has {format_examples(paths, 2)}. Describe them as in "
            "'data.pattern={subject}/{spectrum}/*', or point data.visible and data.thermal at two directories."
        )
    prefix = (
        ""
        if directory == root
        else (directory.relative_to(root) if directory.is_relative_to(root) else directory).as_posix() + "/"
    )
    if "clip" in table:
        table = table.assign(clip=prefix + patterns.build_clip_names(table["path"], remainder))
    table = table.assign(path=prefix + table["path"], **({"spectrum": spectrum} if spectrum else {}))
    return table, (prefix + paths).tolist()
