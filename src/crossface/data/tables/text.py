"""Unicode normalization of subject ids and other text cells, so that text that displays alike compares equal."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable

import numpy as np
import pandas as pd

# Soft hyphen, zero-width characters, direction marks and the byte order mark.
_INVISIBLE = "\u00ad\u034f\u061c\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff"
# Joiners and variation selectors, which are part of the spelling only between non-ASCII characters, as in Persian.
_JOINERS = "\u200c\u200d\ufe00-\ufe0f"
INVISIBLE_PATTERN = re.compile(rf"[{_INVISIBLE}]|(?<![^\x00-\u036f])[{_JOINERS}]+|[\u200c\u200d]+(?![^\x00-\x7f])")
JOINER_PATTERN = re.compile(f"[{_JOINERS}]")
SPACE_PATTERN = re.compile("[\u00a0\u2000-\u200a\u202f\u205f]")
# The apostrophes and dashes that a word processor or a phone's keyboard substitutes.
PUNCTUATION = str.maketrans("\u2018\u2019\u2010\u2012\u2013\u2014", "''----")


def normalize_text(text: str) -> str:
    """Return `text` stripped and in NFC, without invisible characters, and with no-break spaces as plain spaces."""
    if text.isascii():
        return text.strip()
    return unicodedata.normalize("NFC", SPACE_PATTERN.sub(" ", INVISIBLE_PATTERN.sub("", text))).strip()


def compute_subject_key(subject: str) -> str:
    """Return the form in which two spellings of one subject id are equal. Letter case is preserved.

    Beyond `normalize_text`, it folds compatibility characters such as full-width digits, `PUNCTUATION` and whitespace.
    """
    text = unicodedata.normalize("NFKC", JOINER_PATTERN.sub("", normalize_text(subject)))
    return " ".join(text.translate(PUNCTUATION).split())


def map_to_categories(cells: pd.Series, convert: Callable[[str], str]) -> pd.Series:
    """Apply `convert` to the strings in `cells`, with one call for each distinct value, and return a categorical."""
    codes, texts = pd.factorize(np.asarray(cells))
    # A missing cell has the code -1, and becomes the empty string.
    converted_codes, categories = pd.factorize(np.array([*map(convert, texts), ""], object))
    return pd.Series(
        pd.Categorical.from_codes(converted_codes[codes], pd.Index(categories)), cells.index, name=cells.name
    )


def normalize_cells(cells: pd.Series) -> pd.Series:
    """Apply `normalize_text` to each of the strings in `cells`."""
    return map_to_categories(cells, normalize_text).astype(str)


def normalize_subjects(subjects: pd.Series) -> pd.Series:
    """Apply `normalize_text` to `subjects`. An id with several spellings left becomes its `compute_subject_key`."""
    subjects = normalize_cells(subjects)
    keys = {subject: compute_subject_key(subject) for subject in subjects.unique()}
    counts = Counter(keys.values())
    return subjects.map({subject: key if counts[key] > 1 else subject for subject, key in keys.items()}).astype(str)
