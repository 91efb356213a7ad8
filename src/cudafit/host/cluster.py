"""A cluster's nodes as targets: one for each kind of node, however many nodes there are."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cudafit.host import values
from cudafit.host.node_labels import Labels, target_of_labels
from cudafit.host.target_file import MAX_FILE_SIZE, errors_prefixed, parse_target, read_target
from cudafit.model.errors import CudafitError
from cudafit.model.target import Nodes, Target
from cudafit.model.text import counted, decoded, printable

_MAX_LIST_SIZE = 1 << 30
_FROM_KUBERNETES = re.compile(r'"(apiVersion|items)"\s*:|^apiVersion:', re.MULTILINE)
_GPU_RESOURCE = re.compile(r"nvidia\.com/(gpu(\.shared)?$|mig-[\w.+-]+$)")
_UUID = re.compile(r"(GPU|MIG)-[0-9a-f-]+")
# Numbers stay text, since 2.30 is not 2.3.
_ANY_JSON = msgspec.json.Decoder(float_hook=str)


class _Metadata(Struct, gc=False):
    name: str = ""
    labels: Labels = Labels()


class _Status(Struct, gc=False):
    capacity: dict[str, str] = {}
    allocatable: dict[str, str] | None = None


class _Object(Struct, gc=False):
    """A Kubernetes node, or a list of nodes."""

    kind: str = ""
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)
    status: _Status = msgspec.field(default_factory=_Status)
    items: "list[_Object] | None" = None


def read_targets(path: str | os.PathLike[str]) -> list[Target]:
    """Returns the targets at a path.

    It may be a target file, a folder of them, pasted text, or what `kubectl get nodes -o json`
    wrote.
    """
    if os.path.isdir(path):
        return _named_by_nodes(_of_folder(os.fspath(path)))
    # It may be a pipe, which can be read only once.
    with errors_prefixed(os.fspath(path)), open(path, "rb", buffering=0) as raw:
        data = b""
        while len(data) <= MAX_FILE_SIZE and (more := raw.read(MAX_FILE_SIZE + 1 - len(data))):
            data += more
        encoding = json.detect_encoding(data)
        if not _FROM_KUBERNETES.search(data.decode(encoding, "replace")):
            return [_one_machine(data, Path(path).stem)]
        whole = _with_rest(data, raw)
        listed = whole if encoding == "utf-8" else whole.decode(encoding, "replace")
        return _named_by_nodes(_of_list(listed))


def _one_machine(data: bytes, name: str) -> Target:
    """Returns the target in a target file, or in pasted text."""
    if len(data) > MAX_FILE_SIZE or re.match(r'\s*(\{|\[\s*[\[\]{"])', text := decoded(data)):
        return parse_target(data, name)
    from cudafit.host.pasted import pasted_target

    if target := pasted_target(text):
        return target
    raise CudafitError(
        "not JSON, nor output of nvidia-smi or collect_env that lists a GPU; "
        "`cudafit host --json` writes a target file"
    )


def _with_rest(start: bytes, file: Any) -> bytearray:
    """Returns `start` followed by the rest of the file. Raises an error beyond the size limit."""
    data = bytearray(start)
    while max(os.fstat(file.fileno()).st_size, len(data)) <= _MAX_LIST_SIZE:
        if not (more := file.read(MAX_FILE_SIZE)):
            return data
        data += more
    raise CudafitError(f"a list of nodes has at most {_MAX_LIST_SIZE >> 30} GiB")


def _of_list(data: bytearray | str) -> list[Target]:
    """Returns one target for each kind of node in kubectl's JSON."""
    try:
        top = msgspec.json.decode(data, type=_Object)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise CudafitError(f"not what `kubectl get nodes -o json` writes ({error})") from None
    kinds: dict[tuple[Labels, bool], list[str]] = {}
    offers: dict[str, list[str]] = {}
    nodes = [top] if top.items is None else top.items
    for node in nodes:
        if node.kind not in ("Node", ""):
            raise CudafitError(f"it lists a {node.kind!r}, where nodes are needed")
        if not node.metadata.name:
            raise CudafitError("it lists a node without metadata.name")
        has_gpu = bool(_gpu_resources(node.status.capacity))
        free = node.status.allocatable
        offers[node.metadata.name] = _gpu_resources(node.status.capacity if free is None else free)
        kinds.setdefault((node.metadata.labels, has_gpu), []).append(node.metadata.name)
    if not kinds:
        raise CudafitError("it lists no nodes")
    # Labels that differ may still say the same.
    alike: dict[Target, list[str]] = {}
    for kind, names in kinds.items():
        alike.setdefault(target_of_labels(*kind), []).extend(names)
    return [
        _with_resources(_standing_for(target, names), offers) for target, names in alike.items()
    ]


def _gpu_resources(amounts: dict[str, str]) -> list[str]:
    """Returns the names of the NVIDIA GPU resources whose amount is not zero."""
    return [name for name, count in amounts.items() if count != "0" and _GPU_RESOURCE.match(name)]


def _with_resources(target: Target, offers: dict[str, list[str]]) -> Target:
    """Returns the target with the GPU resources of its nodes. `offers` lists them by node."""
    assert target.nodes
    names: dict[str, list[str]] = {}
    for name in target.nodes.names:
        for resource in offers.get(name, ()):
            names.setdefault(resource, []).append(name)
    resources = tuple((resource, tuple(names[resource])) for resource in sorted(names))
    return replace(target, nodes=replace(target.nodes, resources=resources))


def _of_folder(folder: str) -> list[Target]:
    """Returns one target for each kind of machine in a folder of target files.

    A node is named by its file, since a DaemonSet's pod has a host name of its own.
    """
    kinds: dict[bytes, list[str]] = {}
    with errors_prefixed(folder):
        for name in sorted(os.listdir(folder)):
            if name.lower().endswith(".json") and not name.startswith("."):
                if not os.path.isfile(f"{folder}/{name}"):  # opening a pipe would wait for ever
                    raise CudafitError(f"{name}: not a regular file")
                with errors_prefixed(name), open(f"{folder}/{name}", "rb", buffering=0) as file:
                    size = min(os.fstat(file.fileno()).st_size, MAX_FILE_SIZE + 1)
                    kinds.setdefault(_grouping_key(file.read(size)), []).append(name)
        if not kinds:
            raise CudafitError("it holds no .json file; `cudafit host --json` writes one")
    firsts = (read_target(Path(folder, names[0])) for names in kinds.values())
    return [
        _standing_for(replace(first, name=values.label(first.gpus)), [name[:-5] for name in names])
        for first, names in zip(firsts, kinds.values(), strict=True)
    ]


def _grouping_key(data: bytes) -> bytes:
    """Returns a key that is equal for the target files of like machines.

    UUIDs, PCI addresses and the host name are left out. An unusual file is its own key.
    """
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError, LookupError, TypeError):
        fields = _ANY_JSON.decode(data)
        for gpu in fields["gpus"]:
            mig = gpu["mig"] and len(gpu["mig"])
            gpu |= {"uuid": None, "pci_address": None, "mig": mig}
        probe = fields["probe"]
        probe["hostname"] = None
        for variable in ("cuda_visible_devices", "nvidia_visible_devices"):
            probe[variable] = probe[variable] and _UUID.sub("", probe[variable])
        return msgspec.json.encode(fields)
    return data


def _standing_for(target: Target, names: list[str]) -> Target:
    """Returns the target as standing for these nodes.

    For several, one node's identity is dropped.
    """
    if len(names) > 1:
        gpus = tuple(replace(gpu, uuid=None, pci_address=None) for gpu in target.gpus)
        probe = target.probe and replace(target.probe, hostname=None)
        target = replace(target, gpus=gpus, probe=probe)
    labels = target.nodes.labels if target.nodes else ()
    return replace(target, nodes=Nodes(names=_names(names), labels=labels))


def _names(names: Iterable[str]) -> tuple[str, ...]:
    """Returns the names sorted, and safe to print."""
    return tuple(sorted(name if name.isprintable() else printable(name) for name in names))


def _named_by_nodes(targets: list[Target]) -> list[Target]:
    """Returns the targets named as in "3 nodes with A100", the largest group first."""
    sizes = [(len(target.nodes.names) if target.nodes else 1, target) for target in targets]
    has_arches = len({target.arch for target in targets}) > 1
    named = []
    for size, target in sorted(sizes, key=lambda pair: -pair[0]):
        nodes = counted(size, f"{target.arch} node" if has_arches else "node")
        named.append(replace(target, name=f"{nodes} with {target.name or 'no GPU'}"))
    return named
