"""The docs' commands and examples, run as they stand on small data. Each placeholder gets something of its kind.

test_tutorial.py runs the tutorial, which has no placeholders.
"""

import argparse
import importlib
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import crossface
from crossface import plugins
from crossface.cli.main import main
from crossface.config import composition
from crossface.config.overrides import get_override_key
from crossface.data import hub
from crossface.training import build_model

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OTHER_PAGES = [ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/reference/*.md"))]
# These need a dataset or hardware that is not here. Their settings are composed, and other tests run their like.
COMPOSED_ONLY = re.compile("sftl54|tufts|trainer.devices|trainer.num_nodes|hydra/launcher")
SMALL_NETWORK = ["backbone.stage=2", "crop.size=32"]


def extract_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


class StartedError(Exception):
    """A study or a benchmark would go on for an hour."""


@pytest.fixture(scope="module")
def placeholders(tiny_faces, arl_replica, run, tiny, tmp_path_factory):
    faces = tiny_faces
    directory, table = tmp_path_factory.mktemp("docs"), pd.read_csv(faces / "manifest.csv", dtype=str)
    for row in table[table["split"] == "train"].itertuples():
        name = row.path.replace("/", "-")
        for file in (f"flat/{row.spectrum}/{name}", f"people/{row.subject}/{row.spectrum}/{name}"):
            (directory / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(faces / row.path, directory / file)
    lab = shutil.copytree(faces, directory / "lab")
    table.assign(sex=table["subject"].str[-1] > "0", age=table["subject"].str[-1]).to_csv(lab / "manifest.csv")
    table.drop(columns="split").to_csv(directory / "lab/unsplit.csv")
    own = run("train", *tiny, f"data.root={lab}")
    sweep = run("train", "-m", *tiny, "trainer.max_epochs=0", "seed=0,1", "attention=mpa,none")
    return {
        **dict.fromkeys(["DIR", "OTHER", "REAL_PAIRS", "MANIFEST_WITHOUT_BOXES"], lab),
        **{"A": directory / "flat/visible", "B": directory / "flat/thermal", "PHOTOS": directory / "people"},
        **{"PHOTO": faces / "test0000/visible000.png", "FRAME": faces / "test0000/thermal000.png"},
        **{"RUN": own, "SWEEP": sweep, "SUBJECT": "train0000"},
        "by the line": {
            "{subject}": directory / "people",
            "data=folders": directory / "flat",
            "arl_": arl_replica,
            "pcso": lab / "unsplit.csv",
        },
    }


def fill_placeholders(text, placeholders):
    root = next(
        (location for sign, location in placeholders["by the line"].items() if sign in text), placeholders["DIR"]
    )
    return re.sub(r"\b[A-Z_]+\b", lambda word: str((placeholders | {"DIR": root}).get(word[0], word[0])), text)


def add_small_overrides(arguments):
    """With those of the small settings that apply and are not given, so that none is refused as idle.

    A sweep keeps the ends of its first list, and the last value of each other.
    """
    lists = [location for location, item in enumerate(arguments) if re.fullmatch(r"[\w.]+=[\w.]+,[\w.,]+", item)]
    for location in lists:
        key, first, *_, last = re.split("[=,]", arguments[location])
        arguments[location] = f"{key}={first},{last}" if location == lists[0] else f"{key}={last}"
    line, extra = " ".join(arguments), ["logger=none", "report.enabled=false"]
    needs_validation = "early_stopping" in line
    extra += ["trainer.limit_val_batches=0"] * (not needs_validation)
    if arguments[0] == "train" and "resume=" not in line:
        if "cascade" in line:
            extra += ["subspace.count=1", "subspace.patches=2", "subspace.filters=csdn"]
            extra += ["subspace.descriptors=hpog", *["data.train_people=10"] * ("pcso" in line)]
        else:
            extra += [f"trainer.max_epochs={0 if '-m' in arguments else 1}", "evaluation.before_training=false"]
            extra += SMALL_NETWORK * ("weights=" not in line)
            extra += ["model.template_size=128"] * ("paper" not in line and "arl_" not in line)
            extra += ["clustering.min_samples=2", "clustering.eps=0.5"] * ("arl_usl" in line)
        if not re.search(r"data=(?!demo)|data\.|experiment=|weights=", line):
            extra += [
                "data.train_people=4",
                "data.frames=3",
                f"data.val_people={2 * needs_validation}",
                "data.test_people=3",
                "data.image_size=64",
            ]
    return [
        *arguments,
        *(
            item
            for item in extra[("resume=" in line) :]
            if get_override_key(item) not in map(get_override_key, arguments)
        ),
    ]


def load_small_config(overrides):
    training = [] if "weights" in overrides[0] else [*SMALL_NETWORK, "model.template_size=128", "trainer.max_epochs=1"]
    return composition.load_config([*overrides, *training, "logger=none", "report.enabled=false"])


def build_small_model(**_):
    return build_model({"family": "timm", "name": "efficientnet_b0.ra_in1k", "stage": 2}, crop={"size": 32})


def run_crossface(arguments):
    if arguments[0] == "dashboard":
        with pytest.raises(SystemExit, match="needs a login"):
            main(arguments)
    elif arguments[0] == "export":  # a smaller network is traced sooner
        with nullcontext() if find_spec("onnxruntime") else pytest.raises(SystemExit, match="onnx extra"):
            main(["export", str(ROOT / "tests/stored/format_2"), *arguments[2:]])
    elif arguments[0] not in ("train", "evaluate"):
        main(arguments)
    elif COMPOSED_ONLY.search(" ".join(arguments)):
        main([*(re.sub(r"(?<!\[)(\w),.*", r"\1", item) for item in arguments if item != "-m"), "--cfg", "all"])
    else:
        main(add_small_overrides(arguments))


def start_script(arguments):
    """A study goes as far as composing its first run, and a measurement as far as reading its arguments."""

    def compose_first_run(arguments, environment):
        main([*arguments, "--cfg", "job"])
        raise StartedError

    def parse_and_stop(parser, *rest):
        parse(parser, *rest)
        raise StartedError

    script, parse = importlib.import_module(Path(arguments[0]).stem), argparse.ArgumentParser.parse_args
    with pytest.MonkeyPatch.context() as patch, pytest.raises(StartedError):
        patch.setattr(sys, "argv", arguments)
        patch.setattr("study.run_crossface", compose_first_run)
        patch.setattr("study.Parallel", lambda *_, **__: joblib.Parallel(1))  # Hydra is one to a process
        patch.setattr("uneven.CASES", {"small": importlib.import_module("uneven").Case([(2, 2)] * 2)})
        patch.setattr("uneven.HELD_OUT", 2)
        if "--out" not in arguments:
            patch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
            patch.setattr(argparse.ArgumentParser, "parse_intermixed_args", parse_and_stop)
        script.main()


def run_line(words):
    match words:
        case ["crossface", *arguments]:
            run_crossface(arguments)
        case ["python", "-m", module, *arguments]:
            run_crossface([module.removeprefix("src."), *arguments])
        case ["python" | ".venv/bin/python", script, *arguments] if script.startswith("experiments/"):
            start_script([script, *arguments])
        case ["make", *arguments]:
            plan = subprocess.check_output(["make", "-ns", "-C", ROOT, *arguments], text=True).splitlines()[-1]
            if arguments[0].startswith(("demo", "bench")):
                run_line(shlex.split(plan.replace(".venv/bin/python -m", "python -m")))
        case ["torchrun", *arguments]:
            run_line(arguments[arguments.index("crossface") :])
        case _:
            assert words[:2] == ["pip", "install"]  # as in test_install.py


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.stem != "tutorial" and extract_blocks(page, "(?:sh|python)")],
    ids=lambda page: page.stem,
)
def test_a_pages_examples_run(page, placeholders, yunet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "experiments")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)  # test_report.py renders the figures
    monkeypatch.setattr(hub, "download_file", lambda *_: yunet)
    monkeypatch.setattr(plugins, "_factories", {kind: dict(names) for kind, names in plugins._factories.items()})
    if "cache --clear" in page.read_text():
        monkeypatch.setenv("CROSSFACE_CACHE", str(tmp_path / "cache"))
    placeholders = placeholders | {"RUN": shutil.copytree(placeholders["RUN"], tmp_path / "run")}
    for text in extract_blocks(ROOT / "docs/extending.md", "python")[:1] + extract_blocks(page, "yaml"):
        (file := Path(re.search(r"# (my_\S+)", text)[1])).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(fill_placeholders(text, placeholders))
    try:
        for line in "".join(extract_blocks(page, "sh")).splitlines():
            print(line)
            run_line(
                shlex.split(fill_placeholders(line.replace("NEW", f"new{len(line)}"), placeholders), comments=True)
            )
    finally:
        sys.modules.pop("my_parts", None)

    if not (python_blocks := extract_blocks(page, "python")):
        return
    table = pd.read_csv(placeholders["DIR"] / "manifest.csv")
    model, table = crossface.load(placeholders["RUN"]), table.sort_values("spectrum", kind="stable")
    crops = np.concatenate(
        [
            model.crops([placeholders["DIR"] / path for path in paths], spectrum)[..., 0]
            for spectrum, paths in table.groupby("spectrum")["path"]
        ]
    )
    crops = crops.repeat(2, 1).repeat(2, 2)  # the subspace methods need a grid of more patches than 32 px has
    names = {"images": crops, "subjects": table["subject"], "spectra": table["spectrum"]}
    monkeypatch.setattr(crossface, "load_config", load_small_config, raising=False)
    monkeypatch.setattr("crossface.training.build_model", build_small_model)
    for text in python_blocks:
        exec(fill_placeholders(text, placeholders), names | {"probes": crops[:2], "gallery": crops[:3]})


@pytest.mark.parametrize("page", [*PAGES, *OTHER_PAGES], ids=lambda page: page.stem)
def test_a_pages_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
