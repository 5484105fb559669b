from itertools import product

import pytest

from crossface import CrossfaceError

CAMERA_DIRECTORIES = {"C": "classic", "B": "thermal_bmp", "I": "infrared"}


def format_path(subject, session, camera, illumination, shot):
    directory = f"{subject:02}/session_{session}/{CAMERA_DIRECTORIES[camera]}"
    return f"{directory}/{subject:02}S{session}{camera}{illumination}{shot}.bmp"


def test_five_images_per_spectrum_and_ir_is_an_illumination(read_dataset, create_empty_files, tmp_path, caplog):
    combinations = product(range(1, 42), range(1, 5), CAMERA_DIRECTORIES, ["NA", "IR", "AR"], range(1, 6))
    create_empty_files(tmp_path, [format_path(*fields) for fields in combinations])
    dataset = read_dataset("carl", tmp_path)
    (protocol,) = dataset.get_protocols("test")
    assert (len(dataset.table), len(protocol.gallery), len(protocol.probes), caplog.text) == (410, 205, 205, "")
    assert dataset.whole_frames and dataset.table["subject"][0] == "01"

    dataset = read_dataset("carl", tmp_path, train_people=39, probe_session=4, illumination="IR")
    (protocol,), paths = dataset.get_protocols("test"), dataset.table["path"]
    assert len(dataset.get_split_rows("train")) == 39 * 120
    assert paths[protocol.gallery].str.contains("S1CIR").all() and paths[protocol.probes].str.contains("S4BIR").all()


def test_another_layout_points_to_the_manifest(read_dataset, create_empty_files, tmp_path):
    with pytest.raises(CrossfaceError, match=r"It has user1/a.bmp.*data=manifest"):
        read_dataset("carl", create_empty_files(tmp_path, ["user1/a.bmp"]))


def test_the_experiment_splits_after_subject_21_and_detects_faces(load_experiment, draw, frame, save_image, tmp_path):
    for subject, session, camera in product([21, 22, 41], [1, 2], "CB"):
        face = draw(subject, session, thermal=camera == "B", size=96)[0]
        save_image(frame(face), tmp_path / format_path(subject, session, camera, "NA", 1))
    config, dataset = load_experiment("carl_usl", tmp_path)
    assert config.mode == "unsupervised" and dataset.table["box_x1"].notna().all()
    assert dataset.table.groupby("split")["subject"].agg(set).to_dict() == {"train": {"21"}, "test": {"22", "41"}}
