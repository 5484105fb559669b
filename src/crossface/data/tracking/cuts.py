"""Cuts in a video of face crops, where a face's position and size cannot show that its subject has changed.

A step is the appearance distance between consecutive samples. Motion gives a run of similar steps, and a cut one step
that far exceeds those around it. A sequence of separate shots has only large steps, and so no cut.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from crossface.data.decoding.frame_sampling import Pixels
from crossface.data.tracking.track_linking import measure_appearance_distance

CONTEXT_LENGTH = 3  # a step is compared with up to this many on each side, and needs at least one on each
MIN_CUT_STEP, MIN_CUT_RATIO = 0.1, 2.5


class _Sample[Item](NamedTuple):
    """An `item`, the latest `patch` up to it, and its `step` from the previous one. Each is None if there is none."""

    item: Item
    patch: Pixels | None
    step: float | None


def mark_cuts[Item](items: Iterable[Item], get_patch: Callable[[Item], Pixels | None]) -> Iterator[tuple[Item, bool]]:
    """Yield each of `items`, a video's samples, with whether a cut precedes it. It reads `CONTEXT_LENGTH` ahead.

    Args:
        items: The samples, in order of time.
        get_patch: Returns a sample's face as a gray square of `PATCH_SIDE` pixels, at any gain and offset; or None if
            it repeats the previous one or shows none, which is a step of 0.
    """
    earlier, pending = deque[_Sample[Item]](maxlen=CONTEXT_LENGTH), deque[_Sample[Item]]()

    def pop_item() -> tuple[Item, bool]:
        sample = pending.popleft()
        is_cut = _is_cut(earlier, sample, pending)
        earlier.append(sample)
        return sample.item, is_cut

    previous = None
    for item in items:
        if (patch := get_patch(item)) is None:
            pending.append(_Sample(item, previous, None if previous is None else 0))
        else:
            patch = (patch - patch.mean()) / (patch.std() or 1)
            pending.append(_Sample(item, patch, None if previous is None else _measure_step(previous, patch)))
            previous = patch
        if previous is None or len(pending) > CONTEXT_LENGTH:
            yield pop_item()
    while pending:
        yield pop_item()


def _measure_step(first: Pixels, second: Pixels) -> float:
    """The alignment may fail in one direction, so a step that could matter is measured in both."""
    step = measure_appearance_distance(first, second)
    return step if step * MIN_CUT_RATIO < MIN_CUT_STEP else min(step, measure_appearance_distance(second, first))


def _is_cut[Item](earlier: Sequence[_Sample[Item]], sample: _Sample[Item], later: Sequence[_Sample[Item]]) -> bool:
    """Return whether the step of `sample` far exceeds those around it, and no face before it resembles one after it."""
    sides = [[other.step for other in side if other.step is not None] for side in (earlier, later)]
    if not sample.step or not all(sides) or sample.step <= max(MIN_CUT_STEP, MIN_CUT_RATIO * max(map(max, sides))):
        return False
    before, after = ([other.patch for other in side if other.patch is not None] for side in (earlier, [sample, *later]))
    return all(measure_appearance_distance(*pair) > MIN_CUT_STEP for pair in product(before, after))
