"""check on a Windows environment, beside a Linux one: `python -m benchmarks.windows`."""

import re
from functools import partial

from benchmarks.timing import CUDAFIT, cold, medians, print_machine
from tests.support.wheels import installed_torch
from tests.support.windows_wheels import installed_stack

_BINARY = re.compile(r"\.(dll|pyd|so[.0-9]*)$")
# What the Windows environment is known to lack. Planning a repair is no part of the check.
_ACCEPTED = ["--ignore", "missing-library", "--ignore", "cpu-only-build"]


def gigabytes(folder):
    files = (path for path in folder.rglob("*") if _BINARY.search(path.name))
    return sum(path.lstat().st_size for path in files) / 1e9


def main():
    print_machine()
    environments = {"Windows": installed_stack(), "Linux": installed_torch()}
    flags = ["--gpu", "RTX 4090", "--driver", "580", *_ACCEPTED]
    timers = (partial(cold, [CUDAFIT, "check", path, *flags]) for path in environments.values())
    for (system, path), taken in zip(environments.items(), medians(*timers), strict=True):
        size = gigabytes(path)
        print(f"{system}: {size:.1f} GB of binaries in {taken:.2f} s; {taken / size:.2f} s per GB")


if __name__ == "__main__":
    main()
