import re
import shutil
from itertools import product
from pathlib import Path

import pytest

import crossface
from crossface.cli.image_flags import build_selection
from crossface.cli.parser import parse_arguments
from crossface.data.image_selection import build_image_table


@pytest.fixture
def gallery(tmp_path):
    return tmp_path / "people.db"


@pytest.fixture
def build_table(tmp_path, monkeypatch):
    """Return a function that creates empty files, given with brace expansion, and lists `arguments`."""
    monkeypatch.chdir(tmp_path)

    def build_table(files, arguments):
        for pattern in files.split():
            for parts in product(*(part.split(",") for part in re.split("[{}]", pattern))):
                (file := Path("".join(parts))).parent.mkdir(parents=True, exist_ok=True)
                file.touch()
        options = parse_arguments(["enroll", "g.db", "--spectrum", "visible", *arguments.split()])
        return build_image_table(build_selection(options))

    return build_table


@pytest.mark.parametrize(
    ("files", "arguments", "subjects"),
    [
        ("employees/{ann.jpg,bob.JPG,.x.png}", "employees", "ann bob"),
        ("employees/{E1001,E1002}.jpg", "employees", "E1001 E1002"),
        ("employees/{ann_b,ann_k,bob}.jpg", "employees", "ann_b ann_k bob"),
        ("employees/{visible,thermal}/{ann,bob}.jpg", "employees", "ann bob"),
        ("site/day1/{ann,bob}.jpg", "site/day1", "ann bob"),
        ("site/day1/{ann,bob}/{1,2}.jpg", "site", "ann ann bob bob"),
        ("photos/{ann,bob}/{front,left}.jpg", "photos", "ann ann bob bob"),
        ("photos/{ann,bob}/{1,2}.jpg", "photos/ann photos/bob", "ann ann bob bob"),
        ("photos/{ann,bob}/badge.jpg", "photos", "ann bob"),
        ("photos/ann/{a,b,3fa9c1b77e}.jpg photos/Val/IMG_0001.jpg", "photos", "Val ann ann ann"),
        ("lab/Ann_Lee/Ann_Lee_{1,2}.jpg lab/bob/bob{1,2}.jpg", "lab", "Ann_Lee Ann_Lee bob bob"),
        ("lab/ann/{thermal,RGB}/1.png lab/visible/bob/1.png", "lab", "ann bob"),
        ("{ann,bob}/1.png", ".", "ann bob"),
        ("ann/{1,2}.png", "ann/1.png", "1"),
        ("ann/visible/1.png", "ann/visible/1.png --name-by folder", "ann"),
        ("photos/ann/{1,2}.jpg", "photos/ann --name-by folder", "ann ann"),
        ("photos/ann/{1,2}.jpg", "photos/ann --subject 007", "007 007"),
        ("site/{day1,day2}/{ann,bob}.jpg", "site --name-by file", "ann bob ann bob"),
    ],
)
def test_subjects_are_derived_from_paths(build_table, files, arguments, subjects):
    assert build_table(files, arguments)["subject"].tolist() == subjects.split()


@pytest.mark.parametrize(
    ("files", "arguments"),
    [
        ("photos/ann/{1,2}.jpg", "photos/ann"),
        ("site/day1/{IMG_0001,IMG_0002}.jpg", "site"),
        ("site/day1/ann/1.jpg", "site"),
        ("site/day1/ann.jpg", "site"),
        ("site/day1/{ann,bob}.jpg", "site"),
        ("ann/passport.jpg", "ann"),
        ("lab/{ann,cat}/1.png lab/bob.png", "lab"),
        ("lab/ann/ann.jpg", "lab"),
        ("visible/{001,002}.png", "visible"),
        ("{day1,day2}/visible/{001,002}.jpg", "day1/visible day2/visible"),
        ("lab/ann/{holiday,party}.jpg lab/bob/{beach,work}.jpg", "lab/ann lab/bob"),
        ("ann/{front,left}.jpg", "ann"),
        ("ann/{ann_passport,ann_badge}.jpg", "ann"),
        ("photos/{ann_1,ann_2,bob_1}.jpg", "photos"),
        ("site/{day1,day2}/{ann,bob}.jpg", "site"),
        ("site/{day1,day2}/{ann,bob}.jpg", "site/day1 site/day2"),
        ("site/{day1,day2}/{s001,s002}.jpg", "site"),
        ("site/day1/{ann,bob}.jpg site/day2/{cat,dan}.jpg", "site"),
        ("site/day1/ann.jpg site/day2/bob.jpg", "site"),
        ("site/{day1,day2}/{ann,bob}/1.jpg", "site"),
        ("employees/{ann,bob}.jpg employees/new/{1,2}.jpg", "employees"),
        ("{ann,bob}/holiday.jpg", "ann/holiday.jpg bob/holiday.jpg"),
    ],
)
def test_an_ambiguous_layout_names_no_subject(build_table, files, arguments):
    table = build_table(files, arguments)
    assert set(table["subject"]) == {""} and set(table["named_by"]) == {"ambiguous"}


def test_an_ambiguous_layout_stops_enroll_but_not_identify(trained, faces, gallery, command, tmp_path):
    directory = shutil.copytree(faces / "test0000", tmp_path / "test0000", ignore=shutil.ignore_patterns("thermal*"))
    flags = gallery, "--weights", trained, "--spectrum", "visible", "--cropped", directory
    command("enroll", *flags, refused="--name-by folder.*--name-by file.*--subject NAME")
    assert not gallery.exists()
    assert "1 person: test0000" in command("enroll", *flags, "--name-by", "folder")
    assert {line["candidates"][0]["subject"] for line in command("identify", *flags, "--json")} == {"test0000"}


def test_a_stem_joins_an_enrolled_subject_only_in_another_spectrum(trained, faces, gallery, command, tmp_path):
    def enroll(source, name, *flags, **options):
        file = shutil.copy(faces / f"{source}000.png", tmp_path / f"{name}.png")
        command(
            "enroll",
            gallery,
            "--weights",
            trained,
            "--spectrum",
            Path(source).name,
            "--cropped",
            file,
            *flags,
            **options,
        )

    enroll("test0000/visible", "Ann Lee")
    enroll("test0000/thermal", "Ann\u00a0 Lee\u200b")
    enroll("test0001/visible", "Ann Lee", refused="already a subject.*--name-by file")
    enroll("test0001/visible", "Ann Lee", "--name-by", "file")
    assert command("people", gallery, "--json") == [{"subject": "Ann Lee", "images": {"visible": 2, "thermal": 1}}]
    crossface.open_gallery(gallery).enroll([faces / "test0002/visible000.png"], ["Ann\u00a0Lee"], "visible")
    assert command("remove", gallery, "Ann  Lee", "--json") == [{"people": 1, "images": 4}]


def test_counter_stems_do_not_merge_two_subjects(trained, faces, gallery, command):
    first, second = (faces / f"test000{index}/visible000.png" for index in range(2))
    flags = "enroll", gallery, "--weights", trained, "--spectrum", "visible", "--cropped"
    command(*flags, first, second, refused="--name-by folder")
    assert not gallery.exists()
    command(*flags, first)
    assert "1 already there" in command(*flags, first)
    command(*flags, second, refused="--name-by folder")
    assert "1 person: 007" in command(*flags, second, "--subject", "007")
