import pytest

from crossface.data.faces.dominance import Prominence, find_dominant_face


@pytest.mark.parametrize(
    ("faces", "expected"),
    [
        pytest.param([(50, 0.4)], 0, id="alone"),
        pytest.param([(40, 0.3), (100, 0.1), (55, 0)], 1, id="background"),
        pytest.param([(100, 0.1), (80, 0.1)], None, id="adult_and_child"),
        pytest.param([(100, 0.1), (90, 0.1), (30, 0.3)], None, id="two_in_the_foreground"),
        pytest.param([(200, 0.4), (80, 0)], None, id="large_face_at_the_edge"),
        pytest.param([(100, 0, 30), (110, 0.2, 2)], 0, id="brief_visitor"),
        pytest.param([(100, 0, 30), (100, 0, 15)], None, id="two_in_sequence"),
        pytest.param([(300, 0, 2), (60, 0, 30)], None, id="brief_large_face"),
    ],
)
def test_only_a_clearly_dominant_face_is_selected(faces, expected):
    assert find_dominant_face([Prominence(*face) for face in faces]) == expected
