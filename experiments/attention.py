"""Figure 4a and 4b of Nikhal et al.: MPA against other attention modules, with their parameters and MACs.

python experiments/attention.py --out runs/nikhal -- +experiment=tufts_usl data.root=DIR
python experiments/attention.py --out runs/nikhal --modules mpa mine -- plugins=[my_parts]
"""

import torch
from nikhal_runs import Study, build_nikhal_parser, get_variant_runs, load_network
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from crossface.networks import EmbeddingNetwork
from crossface.reporting.page import Section
from crossface.reporting.tables import Row, Table
from crossface.reporting.variants import Variant, build_means_section, build_paired_section

MODULES = ["mpa", "single", "cbam", "lka", "none"]
PAPER_CROP_SIZE = 224
PUBLISHED = (
    "On Tufts, the paper has a TAR at 1% FAR of 43.28 for MPA and 39.30 for a single part, with LKA 11.2 and CBAM "
    "12.3 below MPA."
)


def measure_cost(part: str, module: nn.Module, inputs: Tensor) -> Row:
    """Return a table row with the parameter count of `module` and its MACs on `inputs`."""
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        module(inputs)
    parameter_count = sum(parameter.numel() for parameter in module.parameters())
    return {"Part": part, "Parameters": parameter_count, "Million MACs": counter.get_total_flops() / 2e6}


def build_cost_table(variants: list[Variant]) -> Table:
    """Tabulate the cost of the backbone and of each variant's attention module."""
    rows: list[Row] = []
    image = torch.zeros(1, 3, PAPER_CROP_SIZE, PAPER_CROP_SIZE)
    for variant in variants:
        network = EmbeddingNetwork(load_network(variant.finished[0]).network.spec, PAPER_CROP_SIZE)
        rows += [] if rows else [measure_cost("backbone", network.backbone, image)]
        rows.append(measure_cost(variant.name, network.attention, network.extract_features(image).detach()))
    caption = (
        f"For one {PAPER_CROP_SIZE} px image. MACs count the convolutions and matrix products alone. The paper gives "
        "851,810 parameters and 255.43 million MACs for its backbone, and 50,630 and 2.48 for MPA."
    )
    return Table("costs", caption, rows)


def main() -> None:
    parser = build_nikhal_parser(__doc__)
    parser.add_argument("--modules", nargs="+", default=MODULES, help="the others are compared with the first")
    study = Study.from_args(args := parser.parse_intermixed_args())
    variants = study.train("Attention", {name: [f"attention={name}"] for name in args.modules})
    sections = [build_means_section(variants), build_paired_section(variants)]
    sections[0].note += f" {PUBLISHED}"
    if trained := [variant for variant in variants if variant.finished]:
        sections.append(Section("Cost", [build_cost_table(trained)]))
    study.write_report("attention", "Figure 4: attention", sections, get_variant_runs(variants))


if __name__ == "__main__":
    main()
