import numpy as np
import pandas as pd
import pytest

from crossface.data.decoding.images import ImageError
from crossface.data.faces.geometry import normalize_geometry
from crossface.data.problems import collect_problems
from crossface.data.readers.geometry_table import validate_geometry
from crossface.data.samples import BOX, GEOMETRY
from crossface.data.tables.parsing import read_long_table, read_table
from crossface.errors import CrossfaceError


@pytest.mark.parametrize("read", [read_table, lambda file, columns: read_long_table(file, [columns])])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_both_readers_give_text_cells_by_line_number(tmp_path, read, newline):
    lines = ["\ufeffTitle", "", 'A;"B c";', "007; NA ;", ";;", "", '"x;y"', "#z;1.50;;"]
    (file := tmp_path / "a.csv").write_bytes(newline.join(lines).encode())
    assert read(file, ["a", "b_c"]).to_dict("split") == {
        "index": [4, 7, 8],
        "columns": ["a", "b_c"],
        "data": [["007", "NA"], ["x;y", ""], ["#z", "1.50"]],
    }


def test_a_stray_quote_does_not_swallow_rows(tmp_path):
    (file := tmp_path / "a.csv").write_text('path,note\na.png,"tall\nb.png,\nc.png,"short"\n')
    with pytest.raises(CrossfaceError, match=r"line 4: .* double quotes"):
        read_table(file, ["path", "note"])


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
