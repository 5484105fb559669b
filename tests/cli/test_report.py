import base64
import os
import re
import shutil
import subprocess
from html import escape
from unittest.mock import patch

import pandas as pd
import pytest
from matplotlib.figure import Figure

from crossface.cli.main import main

NAME, FORMULA = "<b>=1+1", "=2+2"
CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
# The page may run no script of its own, so another page holds it in frames of two widths, and measures it.
PROBE = """<body><script>
onload = () => document.body.dataset.seen = [...document.querySelectorAll("iframe")].map(frame => {
  const page = frame.contentDocument, images = [...page.images];
  return [page.documentElement.scrollWidth <= frame.clientWidth, images.length == 10, images.every(i => i.naturalWidth),
          !page.querySelector("b"), page.body.innerText.includes("<b>=1+1")];
}).join(";")
</script><iframe src="report.html" width="360"></iframe><iframe src="report.html" width="1400"></iframe>"""


@pytest.fixture(scope="module")
def odd(run, trained, faces, tmp_path_factory):
    """An evaluation on people with odd names and a column of traits."""
    data = shutil.copytree(faces, tmp_path_factory.mktemp("odd") / "faces")
    table = pd.read_csv(data / "manifest.csv", dtype=str)
    table["Skin Tone"] = table["subject"].str[-1].map(lambda digit: "$\\dark" if digit in "01" else "_light")
    names = {"test0000": NAME, "test0001": FORMULA}
    table.replace({"subject": names, "condition": {"glasses": "<b>$x"}}).to_csv(data / "manifest.csv", index=False)
    overrides = ["data=manifest", f"data.root={data}", "report.enabled=true", "report.by=[subject,skin_tone]"]
    return run("evaluate", f"weights={trained}", "logger=none", *overrides)


def figures(directory):
    found = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)', (directory / "report.html").read_text())
    return [base64.b64decode(figure).decode() for figure in found]


def test_a_runs_page_has_every_part_and_needs_no_other_file(trained, results):
    page, parts = (trained / "report.html").read_text(), trained / "report"
    plots = {"roc", "det", "cmc", "scores", "identities", "labels", "loss", "radius", "validation", "groups_frr"}
    plots |= {"groups_far", "retrieval", "tsne_by_person", "tsne_by_spectrum", "attention", "doubtful_identities"}
    assert {file.stem for file in parts.glob("*.pdf")} == plots and len(figures(trained)) == len(plots)
    for kind in ("csv", "tex"):
        tables = {file.stem for file in parts.glob(f"*.{kind}")}
        assert tables == {"results", "shared_threshold", "before_training", "epochs", "groups", "retrieval"}
    assert "This page holds faces" in page and not re.search(r'(src|href)="(?!data:|#)', page)
    row = pd.read_csv(parts / "results.csv", index_col=0).loc["all"]
    assert row["AUC"] == pytest.approx(100 * results(trained)["protocols"]["all"]["auc"], abs=1e-3)
    assert row["AUC low"] <= row["AUC"] <= row["AUC high"]


def test_only_the_model_config_and_results_are_readable_by_others(trained):
    readable = {file.name for file in trained.rglob("*") if file.stat().st_mode & 0o077 and file.stat().st_size}
    (reference := trained.parent / "umask_reference").touch()
    public = {"model.safetensors", "config.yaml", "results.json"}
    assert readable <= public and (trained / "checkpoints/last.ckpt").is_file()
    assert {(trained / name).stat().st_mode for name in public} == {reference.stat().st_mode}


def test_the_strips_show_what_the_scores_say(trained):
    scores = pd.read_csv(trained / "scores/all.csv").sort_values("score").groupby("probe_key").last()
    strips = pd.read_csv(trained / "report/retrieval.csv", index_col="Probe")
    assert strips["Best match"].tolist() == scores.loc[strips.index, "bio_ref_subject_id"].tolist()
    assert strips["Rank of the first mate"].iloc[0] == 1


def test_names_stay_text(odd):
    page, table = (odd / "report.html").read_text(), pd.read_csv(odd / "report/groups.csv")
    assert escape(NAME) in page and "<b>" not in page
    assert {NAME, f"'{FORMULA}", "$\\dark", "_light"} <= set(table["Value"])
    assert r"\textless{}b\textgreater{}=1+1" in (odd / "report/groups.tex").read_text()
    assert any(escape(NAME) in figure for figure in figures(odd))


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_it_shows_in_a_browser_wide_and_narrow(odd, tmp_path):
    shutil.copy(odd / "report.html", tmp_path)
    (tmp_path / "probe.html").write_text(PROBE)
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking", "disable-sync"]
    flags += ["disable-component-update", "allow-file-access-from-files", f"user-data-dir={tmp_path / 'profile'}"]
    flags += ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [CHROMIUM, *(f"--{flag}" for flag in flags), "--dump-dom", (tmp_path / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert re.search('data-seen="([^"]*)', dom)[1].split(";") == ["true,true,true,true,true"] * 2


def test_without_faces_nothing_personal_is_left(odd, tmp_path):
    directory = shutil.copytree(odd, tmp_path / "copy")
    main(["report", str(directory), "--no-faces", "--by", "Skin tone"])
    texts = [(directory / "report.html").read_text(), *figures(directory)]
    texts += [file.read_text() for file in (directory / "report").iterdir() if file.suffix != ".pdf"]
    assert "holds no faces" in texts[0] and not list(directory.glob("report/retrieval.*"))
    assert not [text for text in texts if re.search(r"test000|1\+1|\.png", re.sub(r'base64,[^"]+', "", text))]
    assert (directory / "report/attention.pdf").stat().st_size < (odd / "report/attention.pdf").stat().st_size / 2
    assert (directory / "report/results.csv").read_text() == (odd / "report/results.csv").read_text()


@patch.object(Figure, "savefig", lambda *_, **__: None)
def test_a_run_whose_data_has_moved(run, trained, own_faces, caplog):
    data = ["data=manifest", f"data.root={own_faces}", "evaluation.pooling=best"]
    directory, moved = run("evaluate", f"weights={trained}", "logger=none", *data), own_faces.with_name("moved")
    own_faces.rename(moved)
    main(["report", str(directory)])
    assert "--data-root" in caplog.text and "Left off this page" in (directory / "report.html").read_text()
    assert (directory / "report/roc.pdf").exists() and not (directory / "report/retrieval.pdf").exists()
    main(["report", str(directory), "--data-root", str(moved)])
    assert (directory / "report/retrieval.pdf").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [("--by sex", "no column 'sex'"), ("--protocol pose", "no protocol named 'pose'"), ("--against 1", "one run")],
)
def test_a_mistake_is_named(trained, arguments, words):
    with pytest.raises(SystemExit, match=words):
        main(["report", str(trained), *arguments.split()])


def test_a_mistake_stops_a_run_before_it_trains(refusal, small, tmp_path):
    assert "no column 'sex'" in refusal("train", *small, "report.enabled=true", "report.by=sex", directory=tmp_path)
    assert not (tmp_path / "checkpoints").exists()


def test_damaged_files_are_named(trained, tmp_path):
    with pytest.raises(SystemExit, match=r"no results\.json in or under"):
        main(["report", str(tmp_path)])
    directory = shutil.copytree(trained, tmp_path / "copy")
    pd.read_csv(file := directory / "scores/all.csv").sort_values("score").to_csv(file, index=False)
    with pytest.raises(SystemExit, match=r"all\.csv is not as its run wrote it"):
        main(["report", str(directory)])


def test_a_failed_runs_page_says_why(refusal, small, tmp_path):
    refusal("train", *small, "clustering.eps=1.9", "report.enabled=true", directory=tmp_path)
    assert re.search("This run failed.*Nothing to train on", (tmp_path / "report.html").read_text(), re.DOTALL)
