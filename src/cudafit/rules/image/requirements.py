"""The variables by which an image talks to NVIDIA's container hook.

Sources: dsl.c in libnvidia-container, and cuda_image.go in the NVIDIA Container Toolkit.
"""

import operator
import re
from collections.abc import Iterator, Mapping

from cudafit.model.faults import (
    Fault,
)
from cudafit.model.findings import Severity
from cudafit.model.image import Image, WiringKind
from cudafit.model.remedies import (
    Remedy,
    Run,
    in_shell,
)
from cudafit.model.target import Gpu, Target
from cudafit.model.text import shortened
from cudafit.model.versions import dotted, leading_version
from cudafit.rules.case import driver_cuda, driver_label, may_support_more

_TERM = re.compile(r"(cuda|driver|arch|brand)(!=|<=|>=|=|<|>)([^<>=!].*)", re.IGNORECASE)
_NUMBER = re.compile(r"[0-9]{1,18}(\.+[0-9]{1,18})*\.*")
_COMPARE = {
    "=": operator.eq, "!=": operator.ne, "<": operator.lt,
    "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
_TRUE = ("1", "t", "T", "true", "TRUE", "True")
_NEWEST_OF_BRANCH = ".999"
# No table says which of these a card reports, and older hooks call the newer brands unknown.
_BRANDS = {
    "datacenter": ("tesla", "nvidia", "unknown"),
    "workstation": ("quadro", "quadrortx", "nvidiartx", "nvidia", "unknown"),
}
_ANY_BRAND = ("geforce", "titan", "tesla", *_BRANDS["workstation"])
_ONLY_THE_HOOK: dict[WiringKind | None, Severity] = {
    "hook": "error", None: "undecided", "cdi": "note", "mounts": "note",
}  # fmt: skip
_WHO_ENFORCES = "NVIDIA's legacy hook (`--gpus` before Docker 29.2) enforces this; CDI does not"


class _InvalidError(Exception):
    """A term of a requirement is one that the hook cannot parse."""


def declared(image: Image) -> dict[str, str]:
    """Returns the requirements that the hook would enforce, by the variable that sets each."""
    variables = image.variables
    if image.kind != "oci" or variables.get("NVIDIA_DISABLE_REQUIRE") in _TRUE:
        return {}
    found = {
        name: value
        for name, value in variables.items()
        if name.startswith("NVIDIA_REQUIRE_") and not name.startswith("NVIDIA_REQUIRE_JETPACK")
    }
    if not found.get("NVIDIA_REQUIRE_CUDA") and (cuda := variables.get("CUDA_VERSION")):
        found["CUDA_VERSION"] = f"cuda>={dotted(leading_version(cuda.lstrip('v'))[:2]) or cuda}"
    return {name: value for name, value in found.items() if value.strip()}


def holds(expression: str, facts: Mapping[str, str | None]) -> bool | None:
    """Whether a requirement is met; None if an unknown fact decides.

    A space means `or`. A comma means `and`, and binds tighter.
    """
    result: bool | None = True
    is_open = False
    for alternative in filter(None, expression.split(" ")):
        result = True
        for term in filter(None, alternative.split(",")):
            met = _term(term, facts)
            if met is False:
                result = False
                break
            if met is None:
                result = None
        if result:
            return True
        is_open |= result is None
    return None if is_open else result


def _term(term: str, facts: Mapping[str, str | None]) -> bool | None:
    """Whether a term such as `cuda>=12.4` is met; None if its fact is unknown."""
    if not (match := _TERM.fullmatch(term)):
        raise _InvalidError(term)
    key, compare, wanted = match[1].lower(), match[2], match[3].lower()
    is_valid = compare in ("=", "!=") if key == "brand" else _NUMBER.fullmatch(wanted)
    if not is_valid:
        raise _InvalidError(term)
    if (have := facts[key]) is None:
        return None
    if key == "brand":
        return bool(_COMPARE[compare](have, wanted))
    return bool(_COMPARE[compare](_numbers(have), _numbers(wanted)))


def _numbers(text: str) -> list[int]:
    """Returns a version's numbers, without trailing zeros."""
    numbers = [int(part) for part in text.split(".") if part]
    while numbers and not numbers[-1]:
        numbers.pop()
    return numbers


def _brands(gpu: Gpu) -> tuple[str, ...]:
    """Returns the brands that the hook may see for this GPU."""
    if gpu.kind == "consumer":
        return ("titan",) if "titan" in gpu.name.lower() else ("geforce",)
    return _BRANDS.get(gpu.kind or "", _ANY_BRAND)


def _outcomes(expression: str, target: Target, gpu: Gpu) -> set[bool | None]:
    """Returns the results of a requirement, for every brand that the GPU may have."""
    cuda, driver = driver_cuda(target), target.driver
    if driver and "." not in driver:
        driver += _NEWEST_OF_BRANCH
    facts = {"cuda": dotted(cuda) if cuda else None, "driver": driver, "arch": gpu.capability}
    return {holds(expression, {**facts, "brand": brand}) for brand in _brands(gpu)}


def open_requirements(image: Image, target: Target) -> Iterator[str]:
    """Yields a premise's text for each requirement of the driver, if no driver is given."""
    for name, expression in declared(image).items():
        if not target.driver and re.search("cuda|driver", expression):
            yield f"NVIDIA's legacy hook needs {shortened(expression.split()[0])}, by {name}"


def judge_requirements(image: Image, target: Target) -> Iterator[Fault]:
    """Yields a fault for each NVIDIA_REQUIRE_* of the image that is invalid or may be unmet."""
    severity = _ONLY_THE_HOOK[image.wiring]
    skip = in_shell(
        "If nothing else here stands in the way, start it without that check",
        Run('docker run --gpus all -e NVIDIA_DISABLE_REQUIRE=1 "$IMAGE"'),
    )
    for name, expression in declared(image).items():
        evidence = [f"{name}: {shortened(expression, 120)}", _WHO_ENFORCES]
        try:
            found = {gpu: _outcomes(expression, target, gpu) for gpu in target.gpus}
        except _InvalidError as error:
            summary = f"{name} has a term that is not valid: {shortened(str(error))}"
            is_sure = True
        else:
            unmet = [gpu for gpu, outcomes in found.items() if False in outcomes]
            if not unmet:
                continue
            gpu = min(unmet, key=lambda gpu: len(found[gpu]))
            is_sure = found[gpu] == {False} and not (may_support_more(target) and not target.cuda)
            summary = (
                f"the image asks for {shortened(expression.split()[0])}, which {gpu.name} with "
                f"{driver_label(target)} {'does not' if is_sure else 'may not'} meet"
            )
            if cuda := driver_cuda(target):
                evidence.insert(1, f"{driver_label(target)} supports CUDA {dotted(cuda)}")
            if len(found[gpu]) > 1:
                evidence.insert(-1, "it depends on the brand that `nvidia-smi -q` shows")
        yield Fault(
            cause="image-requirement",
            severity="undecided" if severity == "error" and not is_sure else severity,
            summary=summary,
            evidence=tuple(evidence),
            remedies=(skip,) if severity != "note" else (),
        )


def judge_variables(image: Image) -> Iterator[Fault]:
    """Yields a fault for each variable of the image that hides the GPUs or the driver."""
    variables = image.variables
    shown = variables.get("CUDA_VISIBLE_DEVICES")
    if shown is not None and not re.match(r"\s*([0-9]|GPU-|MIG-)", shown):
        yield Fault(
            cause="gpu-hidden",
            severity="error",
            summary="the image sets CUDA_VISIBLE_DEVICES so that it hides every GPU",
            evidence=(f"CUDA_VISIBLE_DEVICES={shortened(shown)}",),
            remedies=(Remedy("Remove that line from its recipe, or set it to 0 at the start"),),
        )
    if image.kind != "oci":
        return
    if (devices := variables.get("NVIDIA_VISIBLE_DEVICES")) in ("", "none", "void"):
        yield Fault(
            cause="gpu-hidden",
            severity="note",
            summary=f"the image sets NVIDIA_VISIBLE_DEVICES={devices}, so --runtime=nvidia alone "
            "gives it no GPU; --gpus, CDI and Kubernetes override that",
        )
    listed = variables.get("NVIDIA_DRIVER_CAPABILITIES", "")
    if listed.strip() and not {"compute", "all"} & set(map(str.strip, listed.split(","))):
        yield Fault(
            cause="driver-not-visible",
            severity=_ONLY_THE_HOOK[image.wiring],
            summary="the image's NVIDIA_DRIVER_CAPABILITIES leaves out compute, and so libcuda",
            evidence=(f"NVIDIA_DRIVER_CAPABILITIES={shortened(listed)}", _WHO_ENFORCES),
            remedies=(
                in_shell(
                    "Ask for it at the start",
                    Run('docker run --gpus all -e NVIDIA_DRIVER_CAPABILITIES=all "$IMAGE"'),
                ),
            ),
        )
