import pandas as pd
import pytest

from crossface import CrossfaceError
from crossface.data import samples
from crossface.data.readers.manifest import read_manifest

CLEAN = """\
path,spectrum,subject,split,role,condition,box_x1,box_y1,box_x2,box_y2
v/1.png,visible,,train,,,1.5,2,30,40
t/1.png,thermal,NA,,,,,,,
v/2.png,visible,007,test,,,,,,
v/3.png,visible,7,test,,,,,,
t/2.png,thermal,007,test,probe,smile,,,,
t/3.png,thermal,7,test,,glasses,,,,
"""


@pytest.fixture
def read_text(tmp_path):
    def read_text(text, protocols=None, encoding="utf-8"):
        (tmp_path / "manifest.csv").write_bytes(text.encode(encoding))
        if protocols:
            (tmp_path / "protocols.csv").write_text("protocol,role,path\n" + protocols)
        return read_manifest(tmp_path)

    return read_text


def get_protocol_indices(dataset):
    return {
        protocol.name: (protocol.gallery.tolist(), protocol.probes.tolist())
        for protocol in dataset.get_protocols("test")
    }


def test_defaults_and_a_protocol_for_each_condition(read_text):
    dataset = read_text(CLEAN)
    assert dataset.table["subject"].tolist() == ["", "NA", "007", "7", "007", "7"]
    assert dataset.get_split_rows("train").tolist() == [0, 1]
    assert dataset.table.loc[0, samples.BOX].tolist() == [1.5, 2, 30, 40]
    assert get_protocol_indices(dataset) == {"all": ([2, 3], [4, 5]), "glasses": ([2, 3], [5]), "smile": ([2, 3], [4])}


def test_two_columns_are_enough_and_the_file_may_be_named(tmp_path):
    (tmp_path / "mine.csv").write_text("spectrum,path\nrgb,a.png\nnir,b.png\n")
    dataset = read_manifest(tmp_path / "mine.csv")
    assert (dataset.root, dataset.protocols) == (tmp_path, [])
    assert dataset.table["spectrum"].tolist() == ["visible", "nir"]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace("1.5", "1,5"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("smile,,,,", "smile,NA,n/a,NaN,nan"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Camera 2, spring\n\n" + CLEAN,
        CLEAN.replace("\nv/2", "\n\n,,,,,,,,,\nv/2") + "\n\n",
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("box_x1", "Box X1").replace("path", "PATH").replace("test", "Test").replace("smile", "Smile"),
        CLEAN.replace("thermal", "LWIR").replace("visible", "RGB"),
    ],
)
def test_csv_dialects_give_the_same_table(read_text, text):
    pd.testing.assert_frame_equal(read_text(text).table, read_text(CLEAN).table)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("spectrum", "band", "no column named spectrum"),
        ("role", "Split", "more than one column named split"),
        ("subject", "subjet", "a column 'subjet' and none named 'subject'"),
        ("t/2.png,thermal", "t/2.png,x-ray", r"spectrum must be one of .* line 6 \('x-ray'\)"),
        ("1.5", "wide", r"box_x1 must be a number: line 2 \('wide'\)"),
        ("1.5", "1,5", r"line 2 \(11 cells\)"),
        ("1.5", "31", "x1 < x2"),
        ("1.5", "", "x1 < x2"),
        ("box_x1,box_y1,box_x2,box_y2", "right_eye_x,right_eye_y,left_eye_x,left_eye_y", "image's left"),
        ("box_x1,box_y1,box_x2,box_y2", "nose_x,nose_y,left_eye_x,left_eye_y", "both eyes"),
        ("t/3.png", "./t/2.png", "listed twice: line 7"),
        ("t/3.png", "", "path is empty: line 7"),
        ("NA", "007", r"one split.*007 \(train and test\)"),
        ("visible,,train", "visible,na,train", "letter case"),
        ("visible,7", "visible,", "need a subject.*v/3.png"),
        ("visible,7", "visible,7\0", "subject has a control character: line 5"),
        ("smile", "all", "clashes"),
        ("visible,7,test", "visible,8,test", "no person in both.*: glasses"),
    ],
)
def test_bad_input_is_named(read_text, old, new, message):
    with pytest.raises(CrossfaceError, match=message):
        get_protocol_indices(read_text(CLEAN.replace(old, new)))


def test_subjects_are_unicode_normalized(read_text):
    table = read_text(CLEAN.replace("visible,007", "visible,Zo\u00e9").replace("007", "Zoe\u0301")).table
    assert table["subject"][2] == table["subject"][4]


def test_another_encoding_is_named(read_text):
    with pytest.raises(CrossfaceError, match="not UTF-8"):
        read_text(CLEAN, encoding="utf-16")


def test_too_many_pairs_are_rejected(tmp_path):
    table = pd.DataFrame(
        {"path": "a.png", "spectrum": ["visible", "thermal"] * 10_001, "subject": "a", "split": "test"}
    )
    with pytest.raises(CrossfaceError, match="has 100,020,001 pairs, and the limit is 100,000,000"):
        samples.Dataset(tmp_path, table).get_protocols("test")


def test_explicit_protocols_replace_the_conditions(read_text):
    dataset = read_text(CLEAN, "Back,Gallery,t/2.png\nback,gallery,t/3.png\nback,probe,v\\3.png\n")
    assert get_protocol_indices(dataset) == {"Back": ([4, 5], [3])}


@pytest.mark.parametrize(
    ("protocols", "message"),
    [
        ("p,gallery,v/9.png\n", "not in the manifest: line 2"),
        ("p,gallery,v/2.png\n", "needs both"),
        ("p,gallery,v/1.png\np,probe,t/2.png\n", "test and train"),
        ("p,gallery,v/2.png\np,probe,v/2.png\n", "an image in both"),
        ("p,gallery,v/2.png\np,probe,t/2.png\n", "no impostors"),
    ],
)
def test_bad_protocols_are_named(read_text, protocols, message):
    with pytest.raises(CrossfaceError, match=message):
        get_protocol_indices(read_text(CLEAN, protocols))


@pytest.mark.parametrize("prefix", ["", "C:\\Users\\me\\v\\study\\", "\\\\server\\share\\"])
def test_paths_from_another_system_find_their_files(read_text, create_empty_files, tmp_path, prefix):
    on_disk = ["v/1.png", "t/1.png", "v/2.png", "v/3.png", "t/2.png", "t/Zoe\u0308.png"]
    create_empty_files(tmp_path, on_disk)
    text = (
        CLEAN.replace("t/3", "t/Zo\u00eb")
        .replace(".png", ".PNG")
        .replace("\nv/", f"\n{prefix}V\\")
        .replace("\nt/", f"\n{prefix}t\\")
    )
    dataset = read_text(text, f"p,gallery,{prefix}V\\2.PNG\np,probe,{prefix}t\\2.png\n")
    assert dataset.table["path"].tolist() == on_disk
    assert (dataset.protocols[0].gallery.tolist(), dataset.protocols[0].probes.tolist()) == ([2], [4])


def test_a_path_that_fits_two_files_is_not_guessed(read_text, create_empty_files, tmp_path):
    create_empty_files(tmp_path, ["v/1.PNG", "v/1.Png"])
    assert read_text(CLEAN).table["path"][0] == "v/1.png"


def test_hidden_files_are_ignored(read_text):
    hidden_files = "v/._1.png,visible\n__MACOSX/v/1.png,visible\n.DS_Store,\n"
    pd.testing.assert_frame_equal(read_text(CLEAN + hidden_files).table, read_text(CLEAN).table)
    assert len(read_text(CLEAN + "../.store/9.png,visible\n").table) == 7
