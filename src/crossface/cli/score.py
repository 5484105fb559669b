"""`crossface score`."""

import json
import logging
from argparse import Namespace

from crossface.evaluation.pair_lists import read_pairs
from crossface.reporting.summary import print_score_file

log = logging.getLogger(__name__)


def run_score(options: Namespace) -> None:
    """Print the metrics of the score file `options.file`, and write a report if `options.out` is set."""
    pairs = read_pairs(options.file, options.distance)
    metrics = pairs.compute_metrics()
    if metrics.get("failures", {}).get("scored_only", metrics)["auc"] < 0.5:  # `read_pairs` rejects a clear inversion
        log.warning("Impostors score better than genuine pairs. Check the labels, and --distance.")
    if options.out:
        from crossface.reporting.pages.score_page import write_score_page  # matplotlib is slow to import

        log.info("Report: %s", write_score_page(options.out, options.file.name, pairs, metrics))
    if options.json:
        print(json.dumps(metrics))
    else:
        print_score_file(metrics)
