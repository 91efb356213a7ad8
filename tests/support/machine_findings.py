"""The machine's rules, as their reports show them."""

from cudafit.remedies.findings import about_machine
from cudafit.rules.machine import host


def judge_host(target):
    return about_machine(host.judge_host(target), target)


def judge_machine(target):
    return about_machine(host.judge_machine(target), target)


def judge_gpu(gpu, target):
    return about_machine(host.judge_gpu(gpu, target), target)
