import random

import numpy as np
import pandas as pd
import pytest

from crossface.data.decoding.images import ImageError
from crossface.data.faces.geometry import normalize_geometry
from crossface.data.problems import collect_problems
from crossface.data.readers.locations import find_existing_paths
from crossface.data.samples import BOX, GEOMETRY
from crossface.data.tables import parsing as tables
from crossface.data.tables.geometry_table import validate_geometry
from crossface.errors import CrossfaceError

COMMON_CELLS = ["a", "007", "NA", "1.50", "", "#x", "\\", " b\t", "\u00a0é"]
RARE_CELLS = ['"a,b"', '"a"b', '"a\nb"', "a,b", "\n", "\r", "\0", "\ufeffa", "\udcff"]


def read_or_describe(file):
    try:
        table = tables.read_table(file, ["path", "spectrum"], [])
    except CrossfaceError as error:
        return str(error)
    return table.to_dict("split"), table.dtypes.tolist(), table.index.dtype


def test_the_fast_parser_agrees_with_the_csv_module(tmp_path, monkeypatch):
    rng, files = random.Random(0), [tmp_path / f"{index}.csv" for index in range(300)]
    for file in files:
        separator, newline = rng.choice(tables.SEPARATORS), rng.choice(["\n", "\n", "\r\n", "\r\n", "\r", "\r\r\n"])
        rows = [["title"]] * rng.randrange(2) + [rng.sample(["path", "spectrum", "note"], 3)]
        rows += [rng.choices(COMMON_CELLS + RARE_CELLS, [20] * 9 + [1] * 9, k=3) for _ in range(rng.randrange(5))]
        text = rng.choice(["", "\ufeff"]) + newline.join(map(separator.join, rows)) + newline * rng.randrange(3)
        file.write_bytes(text.encode(errors="surrogateescape"))
    parse_plain_rows, parsed = tables._parse_plain_rows, []
    monkeypatch.setattr(tables, "_parse_plain_rows", lambda *args: parsed.append(parse_plain_rows(*args)) or parsed[-1])
    actual = list(map(read_or_describe, files))
    assert sum(table is not None for table in parsed) > 50
    monkeypatch.setattr(tables, "_parse_plain_rows", lambda *_: None)
    assert actual == list(map(read_or_describe, files))


@pytest.mark.filterwarnings("error")
def test_a_table_of_boxes_is_validated_like_each_box(tmp_path):
    boxes = np.random.default_rng(0).choice([0, 0.5, 1, 7, 20, 30, 100, np.nan, np.inf], (2000, 4))
    table = pd.DataFrame(boxes, columns=BOX).reindex(columns=GEOMETRY)
    expected = table.to_numpy(copy=True)
    for row in expected:
        try:
            normalize_geometry(row.tolist())
        except ImageError:
            row[:] = np.nan
    with collect_problems():
        np.testing.assert_array_equal(validate_geometry(tmp_path, table.assign(path="a"))[GEOMETRY], expected)
    assert np.isfinite(expected).any()


def test_a_link_exists_only_if_its_target_does(tmp_path):
    (tmp_path / "faces").mkdir()
    (file := tmp_path / "faces" / "a.png").touch()
    (tmp_path / "link.png").symlink_to(file)
    (tmp_path / "broken.png").symlink_to(tmp_path / "missing.png")
    existing, missing = ["faces/a.png", "link.png", str(file)], ["broken.png", "a.png", "other/a.png", "\0/a.png"]
    assert find_existing_paths(tmp_path, existing + missing).tolist() == [True] * 3 + [False] * 4
