from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

HEADER = "probe_key,probe_subject_id,bio_ref_key,bio_ref_subject_id,score\n"


@pytest.fixture(scope="module", autouse=True)
def skip_rendering():
    """The figures are drawn but not rendered, which takes most of a report's time. test_report.py renders them."""
    with patch.object(Figure, "savefig"):
        yield


@pytest.fixture
def score_text(command, tmp_path):
    def score_text(text, *flags, refused=None):
        (tmp_path / "scores.csv").write_bytes(text.encode())
        lines = command("score", tmp_path / "scores.csv", "--json", *flags, refused=refused)
        return lines and lines[0]

    return score_text


@pytest.fixture(scope="module")
def table():
    """Scores for probes of subjects 0 to 29, against two gallery images each of subjects 0 to 9."""
    rng = np.random.default_rng(0)
    rows = [(f"p{p}", f"{p % 30:03}", f"g{g}", f"{g % 10:03}") for p in range(150) for g in range(20)]
    table = pd.DataFrame(rows, columns=HEADER.split(",")[:4])
    return table.assign(score=(rng.normal(size=len(rows)) + 2 * (table.iloc[:, 1] == table.iloc[:, 3])).round(2))


def test_a_runs_score_file_reproduces_its_metrics(trained, results, scores, score_text):
    actual, expected = score_text(scores(trained)), results(trained)["protocols"]["all"]
    assert {key: actual[key] for key in expected} == expected and actual["open_set"] is None


def test_open_set_rates_follow_their_definition(table, score_text, command, tmp_path):
    best = (
        table.assign(is_impostor=table.iloc[:, 1] != table.iloc[:, 3])
        .sort_values(["score", "is_impostor"])
        .groupby("probe_key")
    )
    best = best.last()
    mated, non_mated = best[best["probe_subject_id"] < "010"], best[best["probe_subject_id"] >= "010"]
    actual = score_text(table.to_csv(index=False), "--out", tmp_path / "page")["open_set"]
    assert (actual["mated_probes"], actual["strangers"], actual["tpir_at_fpir"]["0.001"]) == (50, 100, None)
    for rate in (0.01, 0.05, 0.1):
        threshold = min(score for score in best["score"] if np.mean(non_mated["score"] > score) <= rate)
        assert actual["tpir_at_fpir"][str(rate)] == np.mean(~mated["is_impostor"] & (mated["score"] > threshold))
    assert {"roc", "det", "cmc", "scores", "open_set"} == {file.stem for file in tmp_path.glob("page/report/*.pdf")}
    assert "TPIR at 5% FPIR" in command("score", tmp_path / "scores.csv")


@pytest.mark.parametrize(
    "serialize",
    [
        lambda table: table.sample(frac=1, random_state=0).iloc[:, ::-1].to_csv(),
        lambda table: "\ufeffMy scores\r\n\r\n" + table.to_csv(index=False, sep=";", decimal=",") + ";;;;\n\n",
        lambda table: table.rename(columns=lambda name: name.upper().replace("_", " ")).to_csv(index=False, quoting=1),
        lambda table: table.to_csv(index=False).replace(",", " , "),
        lambda table: table.assign(score=-table["score"]).rename(columns={"score": "distance"}).to_csv(sep="\t"),
        lambda table: table.rename(columns=lambda name: name.replace("key", "template_id")).to_csv(index=False),
    ],
)
def test_csv_dialects_give_the_same_metrics(table, score_text, serialize):
    expected, actual = score_text(table.to_csv(index=False)), score_text(serialize(table))
    assert actual.pop("map") == pytest.approx(expected.pop("map")) and actual == expected


def test_labels_alone_give_verification(table, score_text, tmp_path):
    expected = score_text(table.to_csv(index=False))
    pairs = pd.DataFrame({"Label": table.iloc[:, 1] == table.iloc[:, 3], "score": -table["score"]})
    actual = score_text(pairs.to_csv(index=False) + "TRUE,nan\n0,\n", "--distance", "--out", tmp_path)
    assert (actual["rank1"], actual["unscored_pairs"], actual["failures"]["failure_to_acquire"]) == (None, 2, None)
    assert actual["failures"]["scored_only"]["eer"] == expected["eer"]
    assert actual["roc"]["tar"] == pytest.approx(np.array(expected["roc"]["tar"]) * 100 / 101)


def test_unscored_probes_are_failures_to_acquire(table, score_text, command, tmp_path):
    is_failed = table["probe_key"].isin(["p0", "p1", "p29"])  # the last has no mate
    expected = score_text(table[~is_failed].to_csv(index=False))
    actual = score_text(table.assign(score=table["score"].mask(is_failed)).to_csv(index=False))
    assert (actual["failures"]["failure_to_acquire"], actual["failures"]["failure_to_enroll"]) == (3 / 150, 0)
    for key in ("auc", "rank1", "map"):
        assert actual[key] == pytest.approx(expected[key] * 48 / 50)
    assert (actual["open_set"]["mated_probes"], actual["open_set"]["strangers"]) == (50, 99)
    assert "Failure to acquire" in command("score", tmp_path / "scores.csv")


@pytest.mark.parametrize("ids", [("007", "7"), ("1e3", "1000"), ("1.0", "1"), ("NA", "nan"), ("True", "1")])
def test_subject_ids_are_text(score_text, ids):
    rows = [f"{probe},{probe},{other},{other},{int(probe == other)}\n" for probe in ids for other in ids]
    actual = score_text(HEADER + "".join(rows))
    assert (actual["genuine_pairs"], actual["impostor_pairs"], actual["eer"]) == (2, 2, 0)


@pytest.mark.parametrize(("sign", "dialect"), [(1, {}), (1, {"sep": ";", "decimal": ","}), (-1, {})])
def test_negative_infinity_is_the_lowest_similarity(table, score_text, sign, dialect):
    def replace_scores(value):
        scores = sign * table["score"].mask(table.index % 7 == 0, value)
        return score_text(table.assign(score=scores).to_csv(index=False, **dialect), *["--distance"] * (sign < 0))

    assert replace_scores(-np.inf) == replace_scores(-99)


def test_a_repeated_row_counts_once(table, score_text):
    assert score_text(pd.concat([table, table[:500]]).to_csv(index=False)) == score_text(table.to_csv(index=False))


def test_inverted_scores_are_rejected(table, score_text):
    score_text(table.assign(score=-table["score"]).to_csv(index=False), refused="add --distance")
    score_text(table.to_csv(index=False), "--distance", refused="omit --distance")


def test_sparse_pairs_give_no_ranks(table, score_text):
    assert score_text(table.sample(400, random_state=0).to_csv(index=False))["rank1"] is None
    assert score_text(table.sample(2900, random_state=0).to_csv(index=False))["rank1"] > 0.3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no column named"),
        (HEADER, "no rows"),
        ("a,b\n1,2\n", "bio_ref_subject_id, score|label, score"),
        (HEADER + "p,a,g,a,1\n", "no impostor"),
        (HEADER + "p,a,g,b,1\np,a,h,a,high\n", "score must be a number: line 3"),
        (HEADER + "p,a,g,b,1\np,a,h,a,inf\n", "score is inf on line 3"),
        (HEADER + "p,a,g,b,high\n" * 5, "^(?!.*crossface check).*score must be a number"),
        (HEADER + "p,a,g,b,1\np,a,h,a,2\np,a,g,b,0\n", "line 4 repeats"),
        (HEADER + "p,a,g,b,0,5\np,a,h,a,0,7\n", "more cells"),
        (HEADER + "p,a,g,b,0,5,1\np,a,h,a,0,7,1\n", "do not fit its header"),
        (HEADER + "p,a,g,b,1\np,a,h,A,2\n", "letter case"),
        (HEADER + "p,a,g,b,1\np,,h,a,2\n", "is empty: line 3"),
        ("label,score\n1,1\n2,0\n", "label must be one of"),
        ("label,score,score\n1,1,1\n0,0,0\n", "more than one column"),
    ],
)
def test_invalid_files_are_rejected(score_text, text, message):
    score_text(text, refused=message)
