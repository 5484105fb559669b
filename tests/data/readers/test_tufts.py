import numpy as np
import pytest
from matplotlib import colormaps
from PIL import Image

from crossface import CrossfaceError

SUBJECTS = [subject for subject in range(1, 114) if subject != 47]


def format_frame_path(subject, camera, shot):
    return f"TD_{camera}_E_Set{(subject - 1) // 29 + 1}/{subject}/TD_{camera}_E_{shot}.jpg"


def format_crop_path(subject, camera, shot):
    directory = "RGB-faces-128x128" if camera == "RGB" else "thermal-face-128x128"
    return f"TD_IR_RGB_CROPPED/{directory}/{subject}-TD-E-{shot}.jpg"


def list_shots(subjects):
    combinations = [(subject, camera, shot) for subject in subjects for camera in ("RGB", "IR") for shot in range(1, 6)]
    return [combination for combination in combinations if combination != (82, "IR", 2)]


@pytest.mark.parametrize(
    "format_path",
    [format_frame_path, format_crop_path, lambda *shot: "merged/" + format_frame_path(*shot).split("/", 1)[1].upper()],
)
def test_the_published_copy_gives_our_split(read_dataset, create_empty_files, tmp_path, caplog, format_path):
    others = [
        "TD_NIR_A_Set1/1/TD_NIR_A_1_0.jpg",
        "TD_IR_A_Set1/1/TD_IR_A_0.jpg",
        "__MACOSX/1/TD_IR_E_1.jpg",
        "Thumbs.db",
    ]
    dataset = read_dataset(
        "tufts", create_empty_files(tmp_path, [*(format_path(*shot) for shot in list_shots(SUBJECTS)), *others])
    )
    assert (caplog.text, dataset.whole_frames) == ("", format_path is not format_crop_path)
    assert "82" in set(dataset.table["subject"][dataset.get_split_rows("train")])
    assert len(dataset.get_split_rows("train")) == 619
    sizes = {protocol.name: (len(protocol.gallery), len(protocol.probes)) for protocol in dataset.get_protocols("test")}
    assert sizes == {"all": (250, 250)} | dict.fromkeys(
        ["eyes_closed", "neutral", "shocked", "smile", "sunglasses"], (250, 50)
    )


def test_poses_copies_and_the_choice_of_layout(read_dataset, create_empty_files, tmp_path, caplog):
    poses = [f"TD_RGB_A_Set1/{subject}/TD_RGB_A_{camera}_3.jpg" for subject in (1, 100) for camera in (1, 2)]
    paths = [
        format_path(*shot) for shot in list_shots([1, 99, 100]) for format_path in (format_frame_path, format_crop_path)
    ]
    create_empty_files(tmp_path, [*paths, *poses, "again/1/TD_IR_E_1.jpg"])
    assert read_dataset("tufts", tmp_path).table["path"].str.contains("CROPPED").all()
    table = read_dataset("tufts", tmp_path, cropped=False, train_on_pose=True).table
    assert len(table) == 32 and table["path"][table["condition"] == "pose"].tolist() == poses[:2]
    assert "Second copies" in caplog.text and "test people 2 (published: 50)" in caplog.text


def test_a_wrong_root_is_named(read_dataset, create_empty_files, tmp_path):
    for root, message in [
        (None, "No data.root.*TD_IR_E"),
        (tmp_path / "absent", "absent is not a directory"),
        (create_empty_files(tmp_path / "zips", ["TD_IR_E_Set1.zip"]), "zips holds no .* Unpack"),
        (
            create_empty_files(tmp_path / "half", [format_frame_path(1, "IR", 1)]),
            "half is not laid out as Tufts.*in both spectra",
        ),
    ]:
        with pytest.raises(CrossfaceError, match=message):
            read_dataset("tufts", root)


@pytest.mark.parametrize(("name", "format_path"), [("tufts_usl", format_crop_path), ("tufts_sl", format_frame_path)])
def test_the_experiments_read_false_color_crops_and_frames(
    load_experiment, draw, frame, save_image, tmp_path, name, format_path
):
    for subject, camera, shot in list_shots([82, 100, 101]):
        image = draw(subject, shot, thermal=camera == "IR", size=96)[0]
        image = frame(image) if format_path is format_frame_path else image
        image = (
            Image.fromarray(colormaps["inferno"](np.asarray(image), bytes=True)[..., :3]) if camera == "IR" else image
        )
        save_image(image, tmp_path / format_path(subject, camera, shot))
    config, dataset = load_experiment(name, tmp_path)
    assert (config.recipe, config.mode) == ("paper", "supervised" if name == "tufts_sl" else "unsupervised")
    protocol = dataset.get_protocols("test")[0]
    assert (
        len(protocol.gallery) + len(protocol.failed_gallery) == len(protocol.probes) + len(protocol.failed_probes) == 10
    )
    assert dataset.table["box_x1"].notna().all() == (format_path is format_frame_path)
