"""The tutorial's commands, in order, on fewer and smaller recordings and with a smaller backbone."""

import re
import shlex
import shutil
from pathlib import Path

import crossface
from crossface.cli.main import main
from crossface.data import simulated_recordings

TUTORIAL_FILE = Path(__file__).parents[1] / "docs/tutorial.md"
MAX_SUBJECT_COUNT = 66  # 30 validation subjects; the tutorial's decisions need 29
SMALL_OVERRIDES = ["backbone.stage=2", "crop.size=48", "trainer.max_epochs=1", "trainer.limit_val_batches=0"]
SMALL_OVERRIDES += ["evaluation.before_training=false", "report.enabled=false"]


def test_the_tutorials_commands_run_and_give_its_decisions(tmp_path, monkeypatch, capsys, results):
    write_recordings = simulated_recordings.write_simulated_recordings

    def write_small_recordings(directory, subject_count=MAX_SUBJECT_COUNT, **options):
        write_recordings(directory, min(subject_count, MAX_SUBJECT_COUNT), image_size=64, **options)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(simulated_recordings, "write_simulated_recordings", write_small_recordings)
    for block in re.findall(r"```sh\n(.*?)```", TUTORIAL_FILE.read_text(), re.DOTALL):
        for line in block.replace("\\\n", "").splitlines():
            match shlex.split(line, comments=True):
                case ["python", "-c", source]:
                    exec(source, {})
                case ["crossface", "train", *overrides] if "hydra.run.dir=runs/merged" in overrides:  # no later use
                    shutil.copytree("recordings", "ten_subjects", ignore=shutil.ignore_patterns("s0[1-9]?"))
                    main(["train", *overrides, *SMALL_OVERRIDES, "data.root=ten_subjects"])
                case ["crossface", "train", *overrides]:
                    main(["train", *overrides, *SMALL_OVERRIDES])
                case ["crossface", *arguments]:
                    main(arguments)
                case words:
                    raise AssertionError(f"The test cannot run {words}.")

    output = capsys.readouterr().out
    decisions = re.findall(r"^(?:\S+\.png|Score \S+): ([^,\n]*)", output, re.MULTILINE)
    assert decisions == ["no decision", "match with s003", "no match", "match"]
    assert "The data has no errors." in output and "Enrolled 30 images of 5 people" in output
    assert results(tmp_path / "runs/first")["status"] == results(tmp_path / "runs/merged")["status"] == "finished"
    assert (tmp_path / "runs/first/report.html").is_file()
    assert sorted(crossface.open_gallery("people.db").people()) == ["s000", "s001", "s002", "s004"]
