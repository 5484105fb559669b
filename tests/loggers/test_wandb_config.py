import pytest

from crossface.training.loggers.wandb_config import redact_config


def build_config(key, value):
    for name in reversed(key.split(".")):
        value = {name: value}
    return value


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("weights", "run1"),
        ("weights", ["run1", "run2"]),
        ("resume", "run1"),
        ("resume", 2024),
        ("data.root", "faces"),
        ("data.root", 2024),
        ("data.excluded_subjects", [1023, 1044]),
        ("data.ages", {"alice": 31}),
        ("backbone.weights", "w.pt"),
        ("backbone.name", "local-dir:faces"),
        ("attention.mask_file", "mask.npy"),
        ("callbacks.checkpoint.dirpath", "saved"),
        ("callbacks.checkpoint.filename", "alice"),
        ("optimizer.state_file", "state.pt"),
        ("scheduler.files", ["a.txt"]),
        ("sampler.options.subject", "alice"),
        ("augmentation.background_directory", "backgrounds"),
        ("objective_metric", "/home/alice"),
        ("unknown", "faces"),
    ],
)
def test_a_possible_path_or_subject_is_removed(key, value):
    assert key.split(".")[-1] not in str(redact_config(build_config(key, value)))


def test_ordinary_values_are_kept():
    config = {
        "method": "mpa+cascade",
        "seed": 3,
        "weights": None,
        "objective_metric": "val/eer",
        "data": {"name": "arl_vtf", "fold": 2},
        "backbone": {"family": "timm", "name": "resnet18.a1_in1k", "weights": "pretrained"},
        "subspace": {"filters": ["csdn", "sqi"], "mirror": True},
        "trainer": {"devices": [0, 1], "precision": "bf16-mixed", "max_time": "00:12:00:00"},
        "optimizer": {"_target_": "torch.optim.Adam", "lr": 0.001, "betas": [0.9, 0.99]},
        "scheduler": {"_target_": "torch.optim.lr_scheduler.MultiStepLR", "milestones": [3, 6]},
        "callbacks": {"stop": {"_target_": "callbacks.EarlyStopping", "monitor": "val/eer", "mode": "min"}},
        "augmentation": {"name": "own", "strength": 0.5},
        "sampler": {"name": "own", "options": {"count": 4}},
    }
    assert redact_config(config) == config
