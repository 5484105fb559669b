import numpy as np
import pandas as pd
import pytest

from crossface.evaluation.protocols import Comparison
from crossface.evaluation.score_files import read_scores, write_scores, write_table


def build_comparison(name="all"):
    probes = pd.DataFrame({"path": ['t/a,"1".png', "t/é.png"], "subject": ["=1+1", "007"]})
    gallery = pd.DataFrame({"path": ["1.png", "2.png", "3.png"], "subject": ["=1+1", "007", "=1+1"]})
    return Comparison(name, np.array([[0.9, 0.1, 0.5], [0.2, 1 / 3, 0.4]], dtype=np.float32), probes, gallery)


def test_scores_are_exact_and_formulas_are_escaped(tmp_path):
    write_scores(build_comparison(), tmp_path)
    table = pd.read_csv(tmp_path / "all.csv", dtype=str)
    assert list(table) == ["probe_key", "probe_subject_id", "bio_ref_key", "bio_ref_subject_id", "score"]
    assert table.iloc[1, :4].tolist() == ['t/a,"1".png', "'=1+1", "2.png", "007"]
    np.testing.assert_array_equal(table["score"].astype(np.float32), build_comparison().scores.ravel())


def test_read_scores_inverts_write_scores(tmp_path):
    expected = build_comparison()
    write_scores(expected, tmp_path)
    actual = read_scores(tmp_path, "all")
    np.testing.assert_array_equal(actual.scores, expected.scores)
    assert actual.probes.to_numpy().tolist() == expected.probes.to_numpy().tolist()
    assert actual.gallery.to_numpy().tolist() == expected.gallery.to_numpy().tolist()


@pytest.mark.parametrize("ids", [["007", "7"], ["1e3", "1000"], ["1.0", "1"], ["NA", "nan"]])
def test_read_scores_keeps_ids_as_text(tmp_path, ids):
    images = pd.DataFrame({"path": ids, "subject": ids})
    write_scores(Comparison("all", np.eye(2, dtype=np.float32), images, images), tmp_path)
    actual = read_scores(tmp_path, "all")
    assert actual.probes["subject"].tolist() == actual.gallery["path"].tolist() == ids


@pytest.mark.parametrize(("name", "file"), [("G_VB0+.P_TB-", "G_VB0+.P_TB-.csv"), ("../día", "..%2Fdía.csv")])
def test_a_protocol_name_cannot_escape_the_directory(tmp_path, name, file):
    write_scores(build_comparison(name), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [file]


@pytest.mark.parametrize(("pooling", "expected"), [("mean", [0.7, 0.3]), ("best", [0.9, 0.4])])
def test_pooling_gives_one_column_per_subject(pooling, expected):
    pooled = build_comparison().pool_scores(pooling)
    assert pooled.gallery["subject"].tolist() == ["007", "=1+1"]
    np.testing.assert_allclose(pooled.scores[:, 1], expected, rtol=1e-6)
    assert pooled.compute_metrics()["genuine_pairs"] == 2


def test_formulas_are_escaped_in_any_text_dtype(tmp_path):
    table = pd.DataFrame({"path": pd.Series(["=a.png"], dtype=object), "subject": ["+1"], "label": [-1]})
    write_table(tmp_path / "table.csv", table)
    assert (tmp_path / "table.csv").read_text().splitlines()[1] == "'=a.png,'+1,-1"
