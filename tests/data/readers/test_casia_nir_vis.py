import shutil
from itertools import product

import pytest

from crossface import CrossfaceError

SUBJECTS = [f"{number:05}" for number in range(1, 10)]


@pytest.fixture(scope="module")
def replica(tmp_path_factory, draw, frame, save_image):
    """Each fold tests three subjects. Frames are JPEG or BMP, their crops are BMP, and one listed image is missing."""
    root, lists = tmp_path_factory.mktemp("casia"), {}
    for (number, subject), band, shot in product(enumerate(SUBJECTS), ["VIS", "NIR"], [1, 2, 3]):
        face, session = draw(number, shot, thermal=band == "NIR")[0], f"s{1 + number % 4}"
        name = f"{shot:03}.{'jpg' if band == 'VIS' else 'bmp'}"
        if (subject, band, shot) != ("00009", "NIR", 3):
            save_image(frame(face), root / session / band / subject / name)
            save_image(face, root / session / f"{band}_128x128" / subject / f"{shot:03}.bmp")
        for fold_index, fold in enumerate(["dev", *range(1, 11)]):
            part = "train" if (number - fold_index) % 9 > 2 else "probe" if band == "NIR" else "gallery"
            if part != "gallery" or shot == 1:
                lists.setdefault(f"{band.lower()}_{part}_{fold}.txt", []).append(
                    f"{session}\\{band}\\{subject}\\{name}"
                )
    (root / "protocols").mkdir()
    for name, lines in lists.items():
        (root / "protocols" / name).write_bytes("\r\n".join([*lines, ""]).encode())
    return root


@pytest.mark.parametrize(("fold_index", "fold"), list(enumerate(["dev", *range(1, 11)])))
def test_each_fold_has_its_own_subjects(read_dataset, replica, caplog, fold_index, fold):
    dataset = read_dataset("casia_nir_vis", replica, fold=fold)
    (protocol,), table = dataset.get_protocols("test"), dataset.table
    assert table["subject"][protocol.gallery].tolist() == sorted(
        SUBJECTS[(fold_index + offset) % 9] for offset in range(3)
    )
    assert (
        set(table["spectrum"][protocol.probes]) == {"nir"}
        and table["subject"][dataset.get_split_rows("train")].nunique() == 6
    )
    assert not dataset.whole_frames and table["path"].str.contains(r"_128x128/.*\.bmp").all()
    assert "left out: s1/NIR/00009/003.bmp" in caplog.text
    assert ("train people 6 (published: 357)" in caplog.text) == (fold != "dev")


def test_whole_frames_and_invalid_copies(read_dataset, replica, tmp_path):
    root = shutil.copytree(replica, tmp_path / "copy", ignore=shutil.ignore_patterns("*_128x128"))
    dataset = read_dataset("casia_nir_vis", root)
    assert dataset.whole_frames and all((root / path).is_file() for path in dataset.table["path"])
    (root / "protocols" / "nir_probe_2.txt").write_text("00001.bmp")
    for data_root, overrides, message in [
        (root, {"cropped": True}, "not laid out.*NIR_128x128"),
        (root, {"fold": 2}, r"nir_probe_2.txt must list .*: 00001.bmp"),
        (root / "s1", {}, "There is no .*vis_train_1.txt. Set data.root"),
    ]:
        with pytest.raises(CrossfaceError, match=message):
            read_dataset("casia_nir_vis", data_root, **overrides)


def test_the_unsupervised_experiment_trains(run_experiment, replica):
    assert run_experiment("casia_usl", replica, "data.fold=10")[0]["protocols"]["all"]["genuine_pairs"] == 9


def test_the_supervised_experiment_has_labels(load_experiment, replica):
    config, dataset = load_experiment("casia_sl", replica)
    assert config.mode == "supervised" and dataset.table["subject"][dataset.get_split_rows("train")].nunique() == 6
