import pytest

from crossface.reporting.diagnostics import list_diagnostics

BASE_EPOCH = {"epoch": 1, "kept_labels": False, "clusters": 50, "coverage": 0.9, "purity": 0.99, "val": {"eer": 0.05}}


def build_results(last, before=0.2):
    stages = {"before_training": {"all": {"eer": before}}, "protocols": {"all": {"eer": 0.1}}}
    return {"epochs": [BASE_EPOCH, BASE_EPOCH | {"epoch": 2} | last], **stages}


def test_normal_run_has_no_diagnostics():
    assert list_diagnostics(build_results({"clusters": 46, "stability": 0.95, "val": {"eer": 0.07}})) == []


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        ({"kept_labels": True}, "in epoch 2"),
        ({"clusters": 20}, "from 50 to 20"),
        ({"coverage": 0.3}, "Only 30% of the training images"),
        ({"stability": 0.4}, "had not settled"),
        ({"purity": 0.6}, "mix people"),
        ({"link_precision": 0.5}, "50% of the links"),
        ({"val": {"eer": 0.2}}, "from 5.0% to 20.0%"),
    ],
)
def test_each_problem_is_reported(last, expected):
    (message,) = list_diagnostics(build_results(last))
    assert expected in message


def test_eer_increase_from_training_is_reported():
    assert list_diagnostics(build_results({}, before=0.01)) == [
        "Training made matching worse: the EER rose from 1.0% to 10.0%."
    ]
