"""The commands and their flags. Imports only the standard library, to keep --help fast."""

import math
from argparse import (
    ArgumentParser,
    ArgumentTypeError,
    BooleanOptionalAction,
    Namespace,
    RawDescriptionHelpFormatter,
    _ActionsContainer,
    _SubParsersAction,
)
from importlib.metadata import version
from pathlib import Path

HYDRA_COMMANDS = {
    "train": "train a model, then evaluate it; -m sweeps, and resume=RUN continues a run",
    "evaluate": "evaluate the model of weights=RUN, or fuse those of weights=[RUN,RUN]",
    "check": "summarize a dataset and list all its errors, without training",
}
EXAMPLES = """\
examples:
  crossface train                                      synthetic faces
  crossface train +experiment=sftl54_usl               an open dataset, downloaded on first use
  crossface check data=folders data.root=DIR           inspect DIR/visible and DIR/thermal
  crossface train data=manifest data.root=DIR          the images that DIR/manifest.csv lists
  crossface train +experiment=arl_usl data.root=DIR    ARL-VTF without labels
  crossface train method=cascade                       subspaces: needs labels, and no GPU
  crossface train -m clustering.eps=0.5,0.6            a sweep
  crossface report DIR --no-faces                      a page to share, of a run or a sweep
  crossface compare NEW --against OLD                  the difference, with a paired interval
  crossface train --help                               every config key
  crossface enroll people.db --weights RUN --spectrum visible DIR
  crossface identify people.db --spectrum thermal FRAME"""


def parse_arguments(arguments: list[str]) -> Namespace:
    """Parse the command line `arguments`, without the program name. Exits with status 2 if they are invalid.

    Returns:
        The flags, and `handler`: the command's function, as "module:function" within `crossface.cli`. For one of the
        `HYDRA_COMMANDS`, `handler` is None, `command` is its name, and the other arguments are left to Hydra.
    """
    parser, subparsers = build_parser()
    # parse_intermixed_args allows flags between positional arguments, but rejects a parser that has subparsers.
    if arguments and arguments[0] in subparsers.choices.keys() - HYDRA_COMMANDS:
        return subparsers.choices[arguments[0]].parse_intermixed_args(arguments[1:])
    return parser.parse_args(arguments[:1])


def build_parser() -> tuple[ArgumentParser, _SubParsersAction[ArgumentParser]]:
    """Return the root parser, and the action that holds the parser of each command."""
    parser = ArgumentParser(
        prog="crossface",
        description="Match infrared faces to visible ones.",
        epilog=EXAMPLES,
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=version("crossface"))
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in HYDRA_COMMANDS.items():
        subparsers.add_parser(name, help=summary).set_defaults(handler=None)

    def add_command(name: str, handler: str, summary: str, json: bool = False) -> ArgumentParser:
        command = subparsers.add_parser(name, help=summary, description=summary)
        command.set_defaults(handler=handler)
        if json:
            command.add_argument("--json", action="store_true", help="print JSON, one line per result")
        return command

    command = add_command("report", "report:run_report", "write DIR/report.html for a run or a whole sweep")
    command.add_argument("directory", metavar="DIR", type=_parse_path, help="the directory of a run or a sweep")
    command.add_argument("--protocol", help="the protocol of the groups, images and comparisons")
    group = command.add_argument_group("for a run, whose report.* config provides the defaults")
    group.add_argument("--faces", action=BooleanOptionalAction, help="show faces, subjects and their paths")
    group.add_argument("--by", action="append", metavar="COLUMN", help="group error rates by this column; repeatable")
    group.add_argument("--data-root", type=_parse_path, metavar="DIR", help="the new location of the run's data")
    _add_plugin_flag(group)
    group = command.add_argument_group("for a sweep")
    group.add_argument("--against", metavar="JOB", help="the job to compare the others with; the first by default")

    command = add_command("compare", "compare:run_compare", "test the difference between two sets of runs", json=True)
    command.add_argument("runs", metavar="RUN", nargs="+", type=_parse_path, help="a run, or a sweep for all its runs")
    command.add_argument(
        "--against", required=True, action="extend", nargs="+", type=_parse_path, metavar="RUN", help="runs to subtract"
    )

    command = add_command("dashboard", "dashboard:run_dashboard", "build the W&B workspace of a project")
    command.add_argument("--project", default="crossface", help="the W&B project")
    command.add_argument("--entity", help="the W&B team or user; your default entity otherwise")

    command = add_command("cache", "cache:run_cache", "show the location and size of the cached faces")
    command.add_argument("--clear", action="store_true", help="delete them; they are rebuilt when needed")

    command = add_command("enroll", "matching:run_enroll", "add images or videos to a gallery", json=True)
    _add_gallery_argument(command)
    _add_model_flags(command, optional_help="required for a new gallery, which stores a copy")
    _add_selection_flags(command)
    _add_subject_flags(command)

    command = add_command("identify", "matching:run_identify", "search a gallery for faces", json=True)
    _add_gallery_argument(command)
    _add_model_flags(command, optional_help="the gallery's model with other thresholds; its stored copy by default")
    _add_selection_flags(command)
    command.add_argument("--top", type=_parse_count, default=10, metavar="N", help="candidates per probe (10)")
    _add_decision_flags(command, "the probability that a subject who is not enrolled matches any enrolled one")

    command = add_command("verify", "matching:run_verify", "decide whether two images show one subject", json=True)
    command.add_argument("visible", metavar="VISIBLE", type=_parse_path, help="a visible image or video")
    command.add_argument("thermal", metavar="THERMAL", type=_parse_path, help="an infrared image or video")
    _add_model_flags(command)
    command.add_argument("--spectrum", default="thermal", metavar="S", help="of THERMAL, such as nir (thermal)")
    _add_reader_flags(command)
    _add_decision_flags(command, "the probability that two different subjects match")

    _add_gallery_argument(add_command("people", "gallery:run_people", "list the subjects in a gallery", json=True))

    command = add_command("remove", "gallery:run_remove", "erase subjects from a gallery", json=True)
    _add_gallery_argument(command)
    command.add_argument("subjects", metavar="SUBJECT", nargs="+", help="the subjects to erase")

    command = add_command("calibrate", "calibrate:run_calibrate", "refit a model's means and thresholds to a camera")
    _add_model_flags(command)
    _add_selection_flags(command, require_spectrum=False)
    _add_name_by_flag(command, "take labels from the paths; otherwise only a manifest has them")
    command.add_argument(
        "--out", required=True, type=_parse_path, metavar="NEW", help="a directory or .safetensors file"
    )
    command.add_argument("--keep-statistics", action="store_true", help="fit only thresholds; galleries stay valid")

    command = add_command("embed", "export:run_embed", "write templates for other tools")
    _add_model_flags(command)
    _add_selection_flags(command)
    _add_subject_flags(command)
    command.add_argument("--out", required=True, type=_parse_path, metavar="FILE", help="a .npz, .mat or .csv file")

    command = add_command("export", "export:run_export", "write a network, from crop to template, as ONNX")
    command.add_argument("weights", metavar="RUN", type=_parse_path, help="a run directory or a model file")
    command.add_argument("--onnx", required=True, type=_parse_path, metavar="FILE", help="the new ONNX file")
    _add_plugin_flag(command)

    command = add_command("score", "score:run_score", "compute the metrics and curves of any score file", json=True)
    command.add_argument("file", metavar="FILE.csv", type=_parse_path, help="a score file")
    command.add_argument("--distance", action="store_true", help="lower scores mean more similar")
    command.add_argument("--out", type=_parse_path, metavar="DIR", help="write DIR/report.html, and the curves as PDF")
    return parser, subparsers


def _add_gallery_argument(parser: ArgumentParser) -> None:
    parser.add_argument("gallery", metavar="GALLERY", type=_parse_path, help="an SQLite file")


def _add_model_flags(parser: ArgumentParser, optional_help: str | None = None) -> None:
    weights_help = optional_help or "a run directory, or its model.safetensors"
    parser.add_argument("--weights", required=not optional_help, type=_parse_path, metavar="RUN", help=weights_help)
    parser.add_argument("--device", default="auto", help="cpu, cuda or cuda:N; by default, CUDA if there is a GPU")
    _add_plugin_flag(parser)


def _add_selection_flags(parser: ArgumentParser, require_spectrum: bool = True) -> None:
    parser.add_argument(
        "paths", metavar="PATH", nargs="+", type=_parse_path, help="images, videos, directories or manifests"
    )
    default_help = "" if require_spectrum else "; by default, from the manifest or the directory names"
    parser.add_argument(
        "--spectrum", required=require_spectrum, metavar="S", help=f"visible, thermal or nir{default_help}"
    )
    parser.add_argument("--split", type=str.lower, choices=["train", "val", "test"], help="only these manifest rows")
    _add_reader_flags(parser)


def _add_reader_flags(parser: ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--cropped", action="store_true", help="the images are face crops already")
    group.add_argument("--detect", action="store_true", help="also detect faces in manifest rows that have no box")
    parser.add_argument("--detector", type=_parse_path, metavar="FILE", help="YuNet's ONNX file; downloaded by default")
    parser.add_argument("--palette", help="the false-color palette; that of the model's camera by default")
    parser.add_argument("--black-hot", action=BooleanOptionalAction, help="darker is hotter; the model's by default")


def _add_subject_flags(parser: ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--subject", metavar="NAME", help="the subject of all the images")
    _add_name_by_flag(group, "take the subject from the image's directory or from its file stem")


def _add_name_by_flag(parser: _ActionsContainer, description: str) -> None:
    parser.add_argument("--name-by", choices=["folder", "file"], help=description)


def _add_decision_flags(parser: ArgumentParser, far_help: str) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--far", type=_parse_rate, default=0.01, metavar="RATE", help=f"{far_help} (0.01, or 1%%)")
    group.add_argument("--threshold", type=_parse_score, metavar="SCORE", help="accept higher scores; states no rate")


def _add_plugin_flag(parser: _ActionsContainer) -> None:
    parser.add_argument("--plugin", action="append", default=[], metavar="MODULE", help="a plug-in module to import")


def _parse_path(text: str) -> Path:
    return Path(text).expanduser()


def _parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected an integer of at least 1 (got {text!r})")
    return int(text)


def _parse_score(text: str) -> float:
    try:
        score = float(text.replace(",", "."))
    except ValueError:
        score = math.nan
    if not -1 <= score <= 1:
        raise ArgumentTypeError(f"expected a score from -1 to 1, such as 0.05 (got {text!r})")
    return score


def _parse_rate(text: str) -> float:
    try:
        rate = float(text.strip().removesuffix("%").replace(",", ".")) / (100 if "%" in text else 1)
    except ValueError:
        rate = 0
    if not 0 < rate < 1:
        raise ArgumentTypeError(f"expected a fraction between 0 and 1, such as 0.01, or 1% (got {text!r})")
    return rate
