import huggingface_hub
import numpy as np
import pandas as pd
import pytest
from matplotlib import colormaps
from PIL import Image

from crossface import CrossfaceError
from crossface.cli.main import main
from crossface.data import whole_frames
from crossface.data.faces.alignment import LANDMARK_TEMPLATE
from crossface.data.faces.detection import find_faces, get_detector_weights
from crossface.data.loading import load_dataset
from crossface.data.samples import BOX

THERMAL_ENCODINGS = {
    "grey": lambda gray: gray,
    "16 bits": lambda gray: 20_000 + 2 * gray.astype(np.uint16),
    "false color": lambda gray: colormaps["jet"](gray, bytes=True),
}


@pytest.mark.parametrize("zoom", [1, 12])
@pytest.mark.parametrize("encoding", [None, *THERMAL_ENCODINGS])
def test_a_box_frames_the_face_as_its_landmarks_would(draw, frame, yunet, encoding, zoom):
    face, points = draw(1, thermal=bool(encoding), size=96)
    image = frame(face).resize((160 * zoom, 128 * zoom), Image.BILINEAR)
    image = Image.fromarray(THERMAL_ENCODINGS[encoding](np.asarray(image))) if encoding else image
    (box,) = find_faces(image, "thermal" if encoding else "visible", yunet)[:, :4] / zoom
    np.testing.assert_allclose(
        (points + np.array([20, 10]) - box[:2]) / (box[2:] - box[:2]), LANDMARK_TEMPLATE, atol=0.15
    )


@pytest.mark.parametrize("size", [(1, 1), (3000, 2), (200, 150)])
def test_an_empty_frame_has_no_face(yunet, size):
    assert find_faces(Image.new("L", size, 80), "thermal", yunet).shape == (0, 5)


@pytest.fixture
def data_config(draw, frame, yunet, tmp_path):
    """Four subjects with two frames in each spectrum. One training frame has two faces, and one test frame has none."""
    rows = []
    for subject, spectrum, shot in np.ndindex(4, 2, 2):
        face = draw(subject, shot, thermal=bool(spectrum), size=96)[0]
        frame(face).save(tmp_path / (path := f"{subject}{spectrum}{shot}.png"))
        rows.append(
            [path, ("visible", "thermal")[spectrum], f"p{subject}", "test" if subject > 1 else "train", "abc"[shot]]
        )
    frame(*(draw(subject, thermal=False, size=96)[0] for subject in (0, 1))).save(tmp_path / "000.png")
    Image.new("L", (160, 128)).save(tmp_path / "310.png")
    table = pd.DataFrame(rows, columns=["path", "spectrum", "subject", "split", "condition"])
    table.loc[table["path"] == "100.png", BOX] = 20, 10, 116, 106
    table.to_csv(tmp_path / "manifest.csv", index=False)
    return {"name": "manifest", "root": tmp_path, "detect": True, "detector": yunet}


def test_frames_without_one_face_are_left_out_by_name(data_config, caplog, monkeypatch):
    dataset = load_dataset(data_config)
    assert dataset.left_out[["path", "reason"]].to_numpy().tolist() == [
        ["000.png", "several faces"],
        ["310.png", "no face"],
    ]
    assert "000.png" in caplog.text and "310.png" in caplog.text
    table = dataset.table.set_index("path")
    assert table[BOX].notna().all(axis=None) and table.loc["100.png", BOX].tolist() == [20, 10, 116, 106]
    probes = {protocol.name: table.index[protocol.probes].tolist() for protocol in dataset.protocols}
    assert probes == {"all": ["210.png", "211.png", "311.png"], "a": ["210.png"], "b": ["211.png", "311.png"]}

    monkeypatch.setattr(whole_frames, "find_faces", None)
    assert load_dataset(data_config).compute_fingerprint() == dataset.compute_fingerprint()


def test_a_run_records_what_it_left_out(data_config, run, trained, results, yunet, capsys):
    data = ["data=manifest", f"data.root={data_config['root']}", "data.detect=true", f"data.detector={yunet}"]
    run_directory = run("evaluate", f"weights={trained}", *data, "logger=none", "report.enabled=true")
    assert results(run_directory)["left_out"] == {"train": 1, "test": 1}
    assert pd.read_csv(run_directory / "left_out.csv")["path"].tolist() == ["000.png", "310.png"]
    assert (
        "1 train, 1 test" in capsys.readouterr().out
        and "1 train, 1 test" in (run_directory / "report.html").read_text()
    )
    metrics = results(run_directory)["protocols"]["all"]
    assert metrics["failures"]["failure_to_acquire"] == 1 / 4
    assert metrics["rank1"] == pytest.approx(metrics["failures"]["scored_only"]["rank1"] * 3 / 4)
    tables = {file: file.read_text() for file in run_directory.glob("report/*.csv")}
    main(["report", str(run_directory)])
    assert run_directory / "report/failures.csv" in tables and tables == {file: file.read_text() for file in tables}


def test_whole_frames_are_an_error_if_detect_is_unset(data_config):
    assert load_dataset(data_config | {"detect": False}).table["box_x1"].count() == 1
    with pytest.raises(CrossfaceError, match=r"whole frames.*000\.png.*data\.detect=true"):
        load_dataset(data_config | {"detect": None})


def test_a_spectrum_that_mostly_fails_stops_the_run(data_config):
    for file in sorted(data_config["root"].glob("?1?.png"))[:5]:
        Image.new("L", (160, 128)).save(file)
    with pytest.raises(CrossfaceError, match=r"thermal \(6 of 8\).*data.detect=false"):
        load_dataset(data_config)


def test_the_weights_come_from_the_hub_or_a_file(yunet, tmp_path, monkeypatch):
    requests = []
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *names: requests.append(names) or str(yunet))
    assert get_detector_weights(None) == yunet
    assert requests == [("opencv/face_detection_yunet", yunet.name)]

    (tmp_path / "pointer.onnx").write_text("version https://git-lfs")
    for name in ("pointer.onnx", "absent.onnx"):
        with pytest.raises(CrossfaceError, match=f"{name} is not a YuNet model"):
            get_detector_weights(tmp_path / name)
