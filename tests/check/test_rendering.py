import subprocess

import pytest

from cudafit.model.remedies import (
    Below,
    Call,
    Install,
    Remove,
    SetVariable,
    in_environment,
    in_shell,
    search_first,
    unset,
)
from cudafit.remedies.findings import fix_of
from cudafit.remedies.shell import Shell

ASIDE = Install("conda", ("cudnn=8",), aside=Below("HOME", "cuda"))


@pytest.mark.parametrize(
    ("actions", "shell", "dockerfile"),
    [
        (unset("A", "B"), "unset A B", 'ENV A="" B=""'),
        ((SetVariable("CFLAGS", "-O2 -g"),), "export CFLAGS='-O2 -g'", "ENV CFLAGS='-O2 -g'"),
        (
            (Install("apt", ("libgl1",)),),
            "sudo apt install libgl1",
            "RUN apt-get update && apt-get install -y libgl1",
        ),
        (
            (Remove("conda", ("nccl",), "/opt/env/bin/python"),),
            "conda remove -y -p /opt/env --force nccl",
            "RUN conda remove -y -p /opt/env --force nccl",
        ),
        (
            (ASIDE, search_first(Below("HOME", "cuda/lib"))),
            'conda create -y -p "$HOME/cuda" -c conda-forge cudnn=8 && '
            'export LD_LIBRARY_PATH="$HOME/cuda/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"',
            'RUN conda create -y -p "/opt/cuda" -c conda-forge cudnn=8 && '
            'echo "/opt/cuda/lib" >> /etc/ld.so.conf.d/000-cuda-libraries.conf && ldconfig',
        ),
        ((Call(("rm", "a\nRUN b"), as_root=True),), "sudo rm 'a\nRUN b'", ""),
    ],
)
def test_one_remedy_in_each_dialect(actions, shell, dockerfile):
    remedy = in_environment("Do it", *actions)
    assert (fix_of(remedy).command, fix_of(remedy, "oci").command) == (shell, dockerfile)
    assert fix_of(in_shell("Do it", *actions), "oci").command == shell


def test_a_shell_takes_odd_values_as_text():
    odd = "/a b/$(false)'\";"
    actions = (
        SetVariable("ROOT", odd),
        SetVariable("LIST", Below("ROOT", "lib"), "prepend"),
        SetVariable("LIST", "/old", "drop"),
    )
    script = f'LIST=/old/:/keep; {Shell().line(actions)} && printf %s "$LIST"'
    assert subprocess.check_output(["sh", "-c", script], text=True) == f"{odd}/lib:/keep"


def test_two_folders_for_one_search_path_both_stay():
    line = Shell().line([search_first("/a"), search_first("/b")])
    said = subprocess.check_output(["sh", "-c", f"{line} && echo $LD_LIBRARY_PATH"], env={})
    assert said == b"/b:/a\n"
