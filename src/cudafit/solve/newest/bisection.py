"""Finds the newest release that passes, reading few of them.

Releases drop old GPUs and drivers and take on new GPUs, so those that pass lie mostly in one run,
and each failure says on which side of it that run is.
"""

from collections.abc import Callable

from cudafit.solve.rejections import Rejection

_MAX_WITHOUT_DIRECTION = 4
_MAX_SECOND_LOOKS = 6
_SMALL = 32 << 20


def newest_passing(
    count: int, trial: Callable[[int], Rejection | None], cost: Callable[[int], int | None]
) -> int | None:
    """Returns the number of the newest release that passes `trial`, or None.

    Releases are numbered from the newest. `cost` is in bytes; None where it is not known.
    """
    tried: dict[int, Rejection | None] = {}
    too_new, too_old = -1, count
    step = 1
    while untried := [n for n in range(too_new + 1, too_old) if n not in tried]:
        if not tried:
            number = 0
        elif (free := next((n for n in untried if cost(n) == 0), None)) is not None:
            number = free
        elif too_old == count:
            number, step = untried[min(step, len(untried)) - 1], 2 * step
        elif cost(too_old) == 0 and list(tried)[-1] == too_old:
            # The catalogue has each series' last patch, so the edge is most likely right above.
            number = untried[-1]
        else:
            number = untried[len(untried) // 2]
        fault = tried[number] = trial(number)
        if fault is None or fault.way == "newer":
            too_old = number
        elif fault.way == "older":
            too_new = number
        elif (
            sum(bool(f and f.way == "elsewhere") for f in tried.values()) >= _MAX_WITHOUT_DIRECTION
        ):
            break
    if too_old < count and tried[too_old] is None:
        return too_old
    # A project that follows no such order gets a second look, if its files are small.
    small = [n for n in range(count) if n not in tried and 0 < (cost(n) or 0) < _SMALL]
    return next((n for n in small[:_MAX_SECOND_LOOKS] if trial(n) is None), None)
