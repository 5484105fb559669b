"""Spectrum names and their aliases."""

import pandas as pd

from crossface.errors import CrossfaceError

VISIBLE, THERMAL, NIR = "visible", "thermal", "nir"
SPECTRA = {
    **dict.fromkeys([VISIBLE, "vis", "rgb"], VISIBLE),
    **dict.fromkeys([THERMAL, "ir", "lwir", "mwir"], THERMAL),
    NIR: NIR,
}


def parse_spectrum(name: str) -> str:
    """Return `visible`, `thermal` or `nir` for `name`, a key of `SPECTRA` in any letter case.

    Raises:
        CrossfaceError: If `name` is unknown.
    """
    if name.lower() not in SPECTRA:
        raise CrossfaceError(f"The spectrum must be one of {', '.join(SPECTRA)} (got {name!r}).")
    return SPECTRA[name.lower()]


def is_cross_spectral(table: pd.DataFrame, column: str) -> pd.Series:
    """Return a boolean Series: whether each non-empty value of `table[column]` has both visible and infrared images."""
    return (table["spectrum"] == VISIBLE).groupby(table[column]).nunique().drop("", errors="ignore") == 2
