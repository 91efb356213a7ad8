"""The Kubernetes nodes that a Pod may go to, as conditions on their labels."""

import re
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from cudafit.host.node_labels import ARCH, DRIVER_BRANCH, MAJOR, MINOR
from cudafit.model.artifact import Artifact
from cudafit.model.errors import CudafitError
from cudafit.model.findings import VERDICTS, Verdict
from cudafit.model.target import Target
from cudafit.model.text import counted, listing
from cudafit.run.plan import CannotRunError, Mount, Term
from cudafit.run.verdict import judge_start

WHOLE_GPU = "nvidia.com/gpu"

_HOST = "kubernetes.io/hostname"
_ARCHES = {"x86_64": "amd64", "aarch64": "arm64"}
_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")


def eligible(
    artifacts: Mapping[str, Artifact], targets: Sequence[Target], volumes: Sequence[Mount]
) -> list[Target]:
    """Returns the targets on which the image is known to run; failing that, those where it may."""

    def verdict(target: Target) -> Verdict:
        """Returns the worst verdict over the node's kinds of GPU."""
        # A Pod cannot say which of a node's GPUs it gets.
        kinds = {(gpu.name, gpu.capability): gpu for gpu in target.gpus}.values()
        alone = [replace(target, gpus=(gpu,), name=str(n)) for n, gpu in enumerate(kinds)]
        return judge_start(artifacts, alone or [target], volumes).verdict

    verdicts = [(target, verdict(target)) for target in targets]
    good = [target for target, found in verdicts if found in VERDICTS[2:]]
    return good or [target for target, found in verdicts if found == "unknown"]


def gpu_resource(asked: str | None, allowed: Sequence[Target]) -> str:
    """Returns the GPU resource that the Pod asks for: the user's, or the best on offer.

    A Pod gets all that it asks for, so it can name only one kind.
    """
    offers = _offers(allowed)
    if asked is None:
        most = max(offers, key=lambda name: len(offers[name]), default=WHOLE_GPU)
        return WHOLE_GPU if WHOLE_GPU in offers else most
    name = asked if "/" in asked else f"nvidia.com/{asked}"
    if not re.fullmatch(rf"[a-z0-9]([a-z0-9.-]*[a-z0-9])?/{_LABEL_VALUE.pattern}", name):
        raise CudafitError(f"--gpu-resource: {asked!r} is not a name such as {WHOLE_GPU}.shared")
    if offers and name not in offers and name.startswith("nvidia.com/"):
        raise CannotRunError(f"no node that it runs on offers {name}; they offer {listing(offers)}")
    return name


def _offers(targets: Sequence[Target]) -> dict[str, set[str]]:
    """Returns the names of the nodes that offer each GPU resource."""
    offers: dict[str, set[str]] = {}
    for resource, names in (pair for t in targets if t.nodes for pair in t.nodes.resources):
        offers.setdefault(resource, set()).update(names)
    return dict(sorted(offers.items()))


def reach(targets: Sequence[Target], allowed: Sequence[Target], resource: str) -> Iterator[str]:
    """Yields remarks on which nodes the Pod can go to, and how another could reach the rest."""
    some, every = ({n for t in ts if t.nodes for n in t.nodes.names} for ts in (allowed, targets))
    if not (resource and every):
        return
    if not allowed:
        yield "it runs on no node, so there is no node affinity"
        return
    offers = _offers(allowed)
    # Target files do not say what a node offers, and a list of nodes says it only of NVIDIA's.
    is_known = bool(_offers(targets)) and resource.startswith("nvidia.com/")
    reached = offers.get(resource, set()) if is_known else some
    total = counted(len(every), "node")
    yield f"the Pod asks for {resource}, and can go to {len(reached):,} of {total} with a GPU"
    for other, names in offers.items():
        if further := sorted(names - reached):
            yield f"it also runs on {listing(further)}, with --gpu-resource {other}"
    if idle := sorted(some - reached - set().union(*offers.values())):
        yield f"it would run on {listing(idle)}, where no device plugin offers a GPU"


def affinity(targets: Sequence[Target]) -> tuple[tuple[Term, ...], ...]:
    """Returns the node selectors for these targets. A node must meet all terms of one of them."""
    return tuple(dict.fromkeys(terms for target in targets for terms in _selectors(target)))


def _selectors(target: Target) -> list[tuple[Term, ...]]:
    """Returns the selectors for one target: by its labels, its nodes' names, or its GPUs."""
    if target.nodes and target.nodes.labels:
        # The very labels that the verdict was read from, so no node of another verdict matches.
        return [tuple(Term(key, () if v is None else (v,)) for key, v in target.nodes.labels)]
    if target.nodes:
        if odd := [name for name in target.nodes.names if not _LABEL_VALUE.fullmatch(name)]:
            raise CannotRunError(f"{odd[0]!r} cannot be a node's {_HOST}; name each file by that")
        return [(Term(_HOST, target.nodes.names),)]
    shared = [Term(ARCH, (_ARCHES.get(target.arch, target.arch),))]
    if target.driver:
        shared.append(Term(DRIVER_BRANCH, (target.driver.partition(".")[0],)))
    capabilities = [gpu.compute for gpu in target.gpus if gpu.compute]
    if not capabilities:
        return [tuple(shared)]
    return [
        (*shared, Term(MAJOR, (str(found.major),)), Term(MINOR, (str(found.minor),)))
        for found in capabilities
    ]
