"""Manifests whose columns, subject ids and numbers have other spellings."""

import numpy as np
import pandas as pd
import pytest

from crossface import CrossfaceError
from crossface.data.problems import collect_problems
from crossface.data.readers.manifest import read_manifest
from crossface.data.samples import BOX, LANDMARKS
from crossface.evaluation.pair_lists import read_pairs

FACE_LANDMARKS = np.array([30, 40, 70, 40, 50, 60, 35, 80, 65, 80])
EYE_COLUMNS = "left_eye_x,left_eye_y,right_eye_x,right_eye_y"


@pytest.fixture
def read_columns(tmp_path):
    """Return a function that reads a manifest of visible and thermal rows with further comma-separated columns."""

    def read_columns(header, *rows):
        lines = [f"{index}.png,{('visible', 'thermal')[index % 2]},{row}" for index, row in enumerate(rows)]
        (tmp_path / "manifest.csv").write_text("\n".join([f"path,spectrum,{header}", *lines]))
        return read_manifest(tmp_path).table

    return read_columns


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("bbox_x1,bbox_y1,bbox_x2,bbox_y2", "10,20,90,120"),
        ("xmin,xmax,ymin,ymax,width,height", "10,90,20,120,640,480"),
        ("x0,y0,x1,y1", "10,20,90,120"),
        ("x,y,w,h,width,height", "10,20,80,100,640,480"),
        ("Left (px),Top (px),Width (px),Height (px)", "10,20,80,100"),
        ("faceX,faceY,faceWidth,faceHeight,width,height", "10,20,80,100,640,480"),
        ("box_x1,box_y1,box_w,box_h", "10,20,80,100"),
        ("cx,cy,w,h", "50,70,80,100"),
        ("top_leftX,top_leftY,bottom_rightX,bottom_rightY", "10,20,90,120"),
        ("box_x1,box_y1,box_x2,box_y2,x,y,w,h", "10,20,90,120,1,2,30,40"),
        ("box_x1,box_y1,box_x2,box_y2,x,y,w,h", ",,,,10,20,80,100"),
    ],
)
def test_a_box_is_used_in_any_layout(read_columns, header, row):
    assert read_columns(header, row).loc[0, BOX].tolist() == [10, 20, 90, 120]


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("bbox", ['"[10, 20, 80, 100]"'], "'bbox' and none named 'box_x1'. Give one pixel coordinate"),
        ("bbox_0,bbox_1,bbox_2,bbox_3", ["10,20,80,100"], "none named 'box_x1'"),
        ("bbox_x1,bbox_y1,width,height", ["10,20,80,100"], "'bbox_x1' and none named 'box_x1'"),
        ("xmin,ymin,xmax", ["10,20,90"], "none named 'box_x1'"),
        ("tl_x,tl_y,br_x,br_y", ["10,20,90,120"], "none named 'box_x1'"),
        ("left,top,right", ["10,20,90"], "none named 'box_x1'"),
        ("x_min_norm,y_min_norm,x_max_norm,y_max_norm", [".1,.2,.8,.9"], "none named 'box_x1'"),
        ("face_x,face_y,face_w,face_h,x1,y1,x2,y2", ["10,20,80,90,1,2,80,90"], "several boxes"),
        ("x1,y1,x2,y2,x3,y3", ["30,40,70,41,50,60"], "none named 'left_eye_x'"),
        ("eye1_x,eye1_y,eye2_x,eye2_y", ["30,40,70,40"], "none named 'left_eye_x'"),
        ("left_eye,right_eye", ["30 40,70 40"], "none named 'left_eye_x'"),
        ("landmark_0_x,landmark_0_y", ["30,40"], "none named 'left_eye_x'"),
        ("lefteye_x,eye_left_x", ["30,31"], "eye_left_x, lefteye_x, which differ"),
        (f"{EYE_COLUMNS},nos_x,nos_y", ["30,40,70,40,50,60"], "'nos_x' and none named 'nose_x'"),
        ("partition", ["0", "2"], "'partition' and none named 'split'.* train, val or test"),
        ("is_test", ["True", "False"], "none named 'split'"),
        ("is_gallery", ["1", "0"], "none named 'role'"),
        ("set", ["train", "dev"], "'set' and none named 'split'"),
        ("group", ["train", "test", "dev"], "split must be one of .*'dev'"),
        ("fold0,fold1", ["train,test", "test,train"], "fold0, fold1, which differ"),
        ("label", ["ann", "ann"], "'label' and none named 'subject'"),
        ("person_id,identity", ["1,a", "1,b"], "identity, person_id, which differ"),
    ],
)
def test_an_ambiguous_column_is_rejected(read_columns, header, rows, message):
    with pytest.raises(CrossfaceError, match=message):
        read_columns(header, *rows)


def test_metadata_columns_are_preserved(read_columns):
    metadata = {
        **{"sex": "f", "age": "31", "clip": "c1", "width": "640", "height": "480", "face_width": "80", "fold": "2"},
        **{"eye_color": "blue", "left_eye_open": "1", "gaze_x": "0.1", "pose_x": "3", "x": "1", "box": "blue"},
        **{"session": "1", "mask_path": "m.png", "subject_age": "31", "roll": "2", "face": "yes", "eyes": "open"},
        **{"clip_index": "4", "pts": "3003"},
    }
    row = ",".join(metadata.values())
    table = read_columns(",".join([*metadata, "id", "notes"]), f"{row},1,test", f"{row},2,")
    assert table.loc[0, list(metadata)].to_dict() == metadata
    assert set(table["split"]) == {"train"} and set(table["subject"]) == {""}
    assert table[BOX + LANDMARKS].isna().all(axis=None)


def test_a_standard_column_takes_precedence(read_columns):
    table = read_columns("subject,person,split,set,label", "ann,1,train,test,x", ",2,train,train,x")
    assert table[["subject", "split", "person"]].to_numpy().tolist() == [["ann", "train", "1"], ["", "train", "2"]]
    assert read_columns("subject,split,label,set,box_x1,bbox", *[",,x,3,,1 2 3 4"] * 2)["set"].tolist() == ["3", "3"]


def test_an_alias_fills_the_gaps_of_concatenated_manifests(read_columns):
    table = read_columns("subject,split,set", "a,train,", "b,,test", "b,,test")
    assert table["split"].tolist() == ["train", "test", "test"]


def test_values_identify_the_split_and_the_role(read_columns):
    table = read_columns("person_id,person_name,group,set", "1,a,Training,", "2,b,test,query", "2,b,test,gallery")
    assert table[["subject", "split", "role"]].to_numpy().tolist() == [
        ["1", "train", "gallery"],
        ["2", "test", "probe"],
        ["2", "test", "gallery"],
    ]


@pytest.mark.parametrize(
    "spelling",
    ["Zoé\u00a0Li 7", "\u200bZoé Li 7\u2060", "Zoe\u0301 Li\u200d 7", "Zoé  Li \uff17", "Zo\u00adé\u3000Li 7"],
)
def test_spellings_of_an_id_are_one_subject(read_columns, spelling):
    assert read_columns("subject", "Zoé Li 7", spelling)["subject"].tolist() == ["Zoé Li 7"] * 2


def test_typographic_punctuation_does_not_split_a_subject(read_columns):
    table = read_columns("subject", "O'Neil-Li", "O\u2019Neil\u2013Li")
    assert table["subject"].tolist() == ["O'Neil-Li"] * 2


def test_spellings_of_an_id_are_one_subject_in_a_score_file(tmp_path):
    text = "probe_subject,gallery_subject,score\nAnn\u00a0Lee,Ann Lee\u200b,0.9\nBob,Ann Lee,0.1\n"
    (tmp_path / "scores.csv").write_text(text)
    assert read_pairs(tmp_path / "scores.csv").is_genuine.tolist() == [True, False]


def test_an_id_with_one_spelling_keeps_its_orthography(read_columns):
    subjects = ["山田\u3000太郎", "Nº1", "\u0639\u0644\u06cc\u200c\u0631\u0636\u0627"]
    assert read_columns("subject", *subjects)["subject"].tolist() == subjects


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ('900.5,10,"1,250",400', [900.5, 10, 1250, 400]),
        ('"1,250",10,"80,5",100', [1.25, 10, 80.5, 100]),
        ('"900,5",10,1.250,400', [900.5, 10, 1250, 400]),
        ('"1,250","2,000","80,500","99,000"', [1.25, 2, 80.5, 99]),
        ('"1,000",10,"1,250.5",400', [1000, 10, 1250.5, 400]),
        ('1\u202f000,\u221210,"1.250,5",400', [1000, -10, 1250.5, 400]),
        ("1.250,2.000,80.500,100.000", [1.25, 2, 80.5, 100]),
    ],
)
def test_other_cells_determine_the_decimal_mark(read_columns, row, expected):
    assert read_columns(",".join(BOX), row).loc[0, BOX].tolist() == expected


@pytest.mark.parametrize("row", ['900,10,"1,250",400', "900,10,1.250,400", '900.5,"10,5","1,250",400'])
def test_an_ambiguous_number_is_rejected(read_columns, row):
    with pytest.raises(CrossfaceError, match=r"box_x2 may have a decimal mark .* line 2 \('1.250'\)"):
        read_columns(",".join(BOX), row)
    with collect_problems() as problems:
        assert read_columns(",".join(BOX), row)["box_x2"].isna().all()
    assert "thousands separator" in next(iter(problems)).description


@pytest.mark.parametrize("seed", range(8))
def test_every_spelling_of_a_table_gives_the_same_sample_table(seed, tmp_path):
    rng = np.random.default_rng(seed)

    def choose_one(*choices):
        return choices[rng.integers(len(choices))]

    def read_table(table, **options):
        table.to_csv(tmp_path / "manifest.csv", index=False, **options)
        return read_manifest(tmp_path)

    origins, sizes = rng.uniform(0, 3000, (12, 2)).round(), rng.integers(100, 300, (12, 1)) + 0.5
    clean = pd.DataFrame(np.c_[origins, origins + sizes, np.tile(origins, 5) + FACE_LANDMARKS], columns=BOX + LANDMARKS)
    clean = clean.assign(
        path=[f"{row}.png" for row in range(12)],
        spectrum=["visible", "thermal"] * 6,
        subject=np.repeat(["Zoé Li", "007", "7", "a b", "NA", "李"], 2),
        split=np.repeat(["train", "val", "test"], 4),
        width=4000,
    )
    table = clean.assign(
        subject=[
            choose_one("", "\u200b", "\ufeff") + name.replace(" ", choose_one(" ", "\u00a0")).replace("é", "e\u0301")
            for name in clean["subject"]
        ],
        split=clean["split"].replace(choose_one({}, {"train": "Training", "val": "valid", "test": "TEST\u200b"})),
    )
    box_names = choose_one(*map(str.split, ["bbox_x1 bbox_y1 bbox_x2 bbox_y2", "xmin ymin xmax ymax", "x y w h"]))
    if "w" in box_names:
        table[BOX[2:]] = np.tile(sizes, 2)
    separator, mark = choose_one(("", "."), ("", ","), (",", "."), (".", ","), ("\u00a0", ","), ("'", "."))
    symbols = str.maketrans({",": separator, ".": mark})
    table[BOX + LANDMARKS] = table[BOX + LANDMARKS].map(lambda value: f"{value:,g}".translate(symbols))
    rename_landmark = choose_one(str.title, lambda name: name.replace("_", "", 1), lambda name: f"kp.{name}")
    names = {
        **dict(zip(BOX, box_names, strict=True)),
        **{name: rename_landmark(name) for name in LANDMARKS},
        "subject": choose_one("person_id", "Subject\u00a0ID", "identity", "participantId"),
        "split": choose_one("set", "Partition", "usage", "split\u200b"),
    }
    expected = read_table(clean)
    actual = read_table(table[rng.permutation(table.columns)].rename(columns=names), sep=choose_one(*",;\t"))
    pd.testing.assert_frame_equal(actual.table, expected.table, check_like=True, check_exact=True)
    assert actual.compute_fingerprint() == expected.compute_fingerprint()
