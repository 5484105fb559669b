"""Dataset errors and warnings. A run stops at the first error; `crossface check` collects them all."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from crossface.errors import CrossfaceError, format_examples

log = logging.getLogger(__name__)

MAX_EXAMPLE_COUNT = 3


class Problem(NamedTuple):
    """A kind of problem: whether it is an error (`is_error`), its description (`description`) and its fix (`hint`)."""

    is_error: bool
    description: str
    hint: str


Problems = dict[Problem, dict[str, None]]  # the affected rows, files or subjects, as an ordered set

_collected_problems: ContextVar[Problems | None] = ContextVar("problems", default=None)


@contextmanager
def collect_problems() -> Iterator[Problems]:
    """Yield a dict that collects the errors and warnings reported within the context, instead of raising or logging."""
    problems: Problems = {}
    token = _collected_problems.set(problems)
    try:
        yield problems
    finally:
        _collected_problems.reset(token)


def report_error(description: str, locations: Iterable[object], hint: str = "") -> None:
    """Report an error if `locations` is not empty.

    Within `collect_problems` this returns, and the caller must continue without those locations.

    Args:
        description: The problem, without a final period.
        locations: The affected rows, files or subjects.
        hint: A sentence that says how to fix the problem.

    Raises:
        CrossfaceError: If `locations` is not empty, outside `collect_problems`.
    """
    _report_problem(Problem(True, description, hint), locations)


def report_warning(description: str, locations: Iterable[object], hint: str = "") -> None:
    """Log or collect a warning if `locations` is not empty. The arguments are those of `report_error`."""
    _report_problem(Problem(False, description, hint), locations)


def _report_problem(problem: Problem, locations: Iterable[object]) -> None:
    if not (names := dict.fromkeys(map(str, locations))):
        return
    if (problems := _collected_problems.get()) is not None:
        problems.setdefault(problem, {}).update(names)
        return
    sentences = [f"{problem.description}: {format_examples(names, MAX_EXAMPLE_COUNT)}.", problem.hint]
    sentences += ["`crossface check` lists them all."] if len(names) > MAX_EXAMPLE_COUNT else []
    message = " ".join(filter(None, sentences))
    if problem.is_error:
        raise CrossfaceError(message)
    log.warning(message)
