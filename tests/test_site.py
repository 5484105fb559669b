"""The generated references, the map from the papers to the code, and the notebook. `make docs` checks the rest."""

import ast
import importlib
import json
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import crossface
from crossface import plugins
from crossface.cli.parser import parse_arguments
from crossface.config import composition

ROOT = Path(__file__).parents[1]
NOTEBOOK_FILE = ROOT / "docs/notebook.ipynb"


@pytest.fixture
def import_generator(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs/site")
    return importlib.import_module


def test_the_config_reference_has_each_keys_meaning_type_and_defaults(import_generator):
    page = import_generator("config_reference").render_config_reference()  # raises if a key has no comment, or two
    entries = dict(re.findall(r"```\{confval\} (\S+)\n(.*?)\n```", page, re.DOTALL))
    assert "float (> 0, ≤ 2) or null · default `null`; `0.6` with `recipe=paper`" in entries["clustering.eps"]
    assert "`160` with `recipe=paper method=cascade`" in entries["crop.size"]
    assert "int · required" in entries["clusterer.count"]
    assert "default `false`" in entries["+trainer.cuda_graphs"]

    expected_names = {
        re.sub(r"(?<=windows\.)\w+", "NAME", name)
        for file in import_generator("config_files").read_config_files()
        for name, entry in file.entries.items()
        if not isinstance(entry.value, dict) and not re.search(r"^hydra\.|\.backbone\.|\.(name|_target_|family)$", name)
    }
    assert expected_names - {name.removeprefix("+") for name in entries} == {"method", "mode", "recipe"}  # groups


@pytest.mark.parametrize("comments", [[], ["one meaning", "another"]])
def test_a_key_needs_exactly_one_comment(import_generator, comments):
    key = import_generator("config_keys").Key("crop.size", "int", 112, {}, comments)
    with pytest.raises(ValueError, match=r"crop\.size needs exactly one comment"):
        import_generator("config_reference").render_key(key, set())


def test_the_command_reference_has_each_flag_of_the_help(import_generator, capsys):
    sections = import_generator("command_reference").render_command_reference().split("## crossface ")[1:]
    sections = dict(section.split("\n", 1) for section in sections)
    assert {"train", "enroll", "score"} <= set(sections)
    with pytest.raises(SystemExit):
        parse_arguments(["identify", "--help"])
    table = "".join(line for line in sections["identify"].splitlines() if line.startswith("| `"))
    assert set(re.findall(r"--[\w-]+", capsys.readouterr().out)) - set(re.findall(r"--[\w-]+", table)) == {"--help"}


def test_each_symbol_of_the_papers_page_is_defined_in_its_linked_file():
    links = re.findall(r"\[`([\w.]+)`\]\(\.\./(.+?\.py)\)", (ROOT / "docs/papers.md").read_text())
    assert links
    for symbol, file in links:
        node = ast.parse((ROOT / file).read_text())
        for name in symbol.split("."):
            node = next((child for child in node.body if getattr(child, "name", None) == name), None)
            assert node, f"{file} does not define {symbol}"


def test_the_notebook_is_stored_with_its_figures_and_without_paths():
    cells = json.loads(NOTEBOOK_FILE.read_text())["cells"]
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    figures = [output["data"].pop("image/png") for output in outputs if "image/png" in output.get("data", {})]
    assert len(figures) == 2
    assert not re.search(r"(?<![\w.])/\w+/", json.dumps(outputs))


def test_the_notebook_runs(small, tmp_path, monkeypatch):
    def load_small_config(overrides):
        kept = [item for item in overrides if not item.startswith(("data", "logger"))]
        return composition.load_config([*kept, *small, "trainer.max_epochs=2", "report.enabled=false"])

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(crossface, "load_config", load_small_config, raising=False)
    monkeypatch.setitem(plugins._factories, "loss", dict(plugins._factories["loss"]))
    names = {}
    for cell in json.loads(NOTEBOOK_FILE.read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    plt.close("all")

    result = names["result"]
    assert "name: focal" in (result.run_directory / "config.yaml").read_text()
    assert [row["val/eer"] for row in names["history"].rows] == pytest.approx(
        [row["val"]["eer"] for row in result.epochs]
    )
    assert names["metrics"]["eer"] == pytest.approx(result.metrics["all"]["eer"])
    assert len(names["axes"].lines) == names["probes"]["condition"].nunique()
    assert all(axes.images for axes in names["grid"].flat)
