"""Score files, in the columns that Idiap's `bob.bio` reads."""

from itertools import zip_longest
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd

from crossface.errors import CrossfaceError
from crossface.evaluation.protocols import Comparison
from crossface.runtime.files import write_atomically
from crossface.runtime.progress import create_progress_bar

HEADER = "probe_key,probe_subject_id,bio_ref_key,bio_ref_subject_id,score\n"
FORMULA_PREFIX = r"[=+\-@\t\r]"


def escape_cells(cells: pd.Series) -> pd.Series:
    """Prefix an apostrophe to each of `cells` that a spreadsheet would evaluate as a formula."""
    return cells.mask(cells.str.match(FORMULA_PREFIX), "'" + cells)


def _unescape_cells(cells: pd.Series) -> pd.Series:
    return cells.astype(str).str.replace(f"^'({FORMULA_PREFIX})", r"\1", regex=True)


def write_table(file: Path, table: pd.DataFrame) -> None:
    """Write `table` to the CSV `file` atomically, with mode 0600 and with formulas escaped."""
    text = {str(name): escape_cells(cells) for name, cells in table.items() if pd.api.types.is_string_dtype(cells)}
    table = table.assign(**text).set_axis(escape_cells(table.columns.to_series()), axis="columns")
    with write_atomically(file) as temporary_file:
        table.to_csv(temporary_file, index=False)


def get_score_path(directory: Path, protocol: str) -> Path:
    """Return the score file of `protocol` in `directory`, with unsafe characters percent-encoded."""
    return directory / ("".join(char if char.isalnum() else quote(char, safe="+ ") for char in protocol) + ".csv")


def write_scores(comparison: Comparison, directory: Path) -> None:
    """Write `comparison` to `directory/<protocol>.csv`. Nine digits preserve each float32 score, and so each tie.

    The pairs of a failed probe or gallery entry have the score `nan`.
    """
    probes, gallery = map(_format_row_prefixes, comparison.attempted_sides)
    with (
        write_atomically(get_score_path(directory, comparison.name)) as temporary_file,
        temporary_file.open("w", encoding="utf-8", newline="") as file,
        create_progress_bar("Writing scores", len(probes), "probes") as progress_bar,
    ):
        file.write(HEADER)
        for probe, scores in zip_longest(probes, map(np.ndarray.tolist, comparison.scores), fillvalue=()):
            pairs = zip_longest(gallery, scores, fillvalue=np.nan)
            file.write("".join(f"{probe},{reference},{score:.9g}\n" for reference, score in pairs))
            progress_bar.update()


def read_scores(directory: Path, protocol: str) -> Comparison:
    """Read the file that `write_scores` wrote for `protocol` in `directory`.

    Raises:
        CrossfaceError: If a column is missing, a score is not a number, or the rows do not form a full matrix.
    """
    file, (*names, score) = get_score_path(directory, protocol), HEADER.strip().split(",")
    try:
        dtypes: Any = dict.fromkeys(names, object) | {score: np.float32}  # "category" would parse `007` as 7
        table = pd.read_csv(file, usecols=list(dtypes), dtype=dtypes, keep_default_na=False, na_values={score: ["nan"]})
        gallery_size = int((table[names[0]] == table[names[0]].iloc[0]).cummin().sum())
        scores = table[score].to_numpy().reshape(-1, gallery_size)
        probes, gallery = (table[name].to_numpy().reshape(scores.shape) for name in names[::2])
        if (probes != probes[:, :1]).any() or (gallery != gallery[0]).any():
            raise ValueError("its rows are not each probe with each gallery image in turn")
        is_acquired, is_enrolled = (~np.isnan(scores).all(axis=axis) for axis in (1, 0))
        scores = scores[np.ix_(is_acquired, is_enrolled)]
        if not scores.size or not np.isfinite(scores).all():
            raise ValueError("a score is not finite, though its probe and its gallery image have other scores")
    except (ValueError, IndexError) as error:
        raise CrossfaceError(f"{file} is not as its run wrote it ({error}). Restore it, or evaluate again.") from error
    probe_rows, gallery_rows = (
        side.apply(_unescape_cells).set_axis(["path", "subject"], axis=1)
        for side in (table[names[:2]].iloc[::gallery_size], table[names[2:]].iloc[:gallery_size])
    )
    failures = probe_rows[~is_acquired], gallery_rows[~is_enrolled]
    return Comparison(protocol, scores, probe_rows[is_acquired], gallery_rows[is_enrolled], *failures)


def _format_row_prefixes(side: pd.DataFrame) -> list[str]:
    """Format each image's `key,subject` as CSV, once per image instead of once per pair."""
    cells = side[["path", "subject"]].apply(escape_cells)
    return cells.to_csv(header=False, index=False, lineterminator="\r\n").split("\r\n")[:-1]
