import numpy as np
import pandas as pd
import pytest
from PIL import Image

from crossface.cli.main import main
from crossface.data.samples import GEOMETRY


@pytest.fixture
def videos(own_faces, write_video):
    """`own_faces`, with each test subject's thermal images as one video of crops. The first video is blank."""
    table = (
        pd.read_csv(own_faces / "manifest.csv")
        .query("split == 'test'")
        .drop(columns=[*GEOMETRY, "condition"], errors="ignore")
    )
    is_thermal = table["spectrum"] == "thermal"
    for index, (subject, paths) in enumerate(table[is_thermal].groupby("subject")["path"]):
        write_video(
            own_faces / f"{subject}.mkv", [np.array(Image.open(own_faces / path)) * bool(index) for path in paths]
        )
    table["path"] = table["path"].mask(is_thermal, table["subject"] + ".mkv")
    table.drop_duplicates("path").to_csv(own_faces / "manifest.csv", index=False)
    return ["data=manifest", f"data.root={own_faces}"]


def test_clips_are_scored_and_reported(run, trained, videos, results):
    directory = run("evaluate", f"weights={trained}", "logger=none", "evaluation.unit=clip", *videos)
    assert results(directory)["protocols"]["all"]["failures"]["probes"] == {"failed": 1, "attempted": 5}
    assert pd.read_csv(directory / "scores/all.csv")["probe_key"].str.endswith(".mkv").all()
    main(["report", str(directory)])
    assert "is a clip" in (directory / "report.html").read_text()
    assert (directory / "report/retrieval.pdf").exists()
