"""`crossface dashboard`."""

from argparse import Namespace

from crossface.reporting.wandb.dashboard import save_dashboard


def run_dashboard(options: Namespace) -> None:
    """Save the W&B workspace of `options.project`, and print its URL."""
    print(f"Dashboard: {save_dashboard(options.entity, options.project)}")
