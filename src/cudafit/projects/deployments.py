"""Reads the containers that a Compose file or a Kubernetes manifest starts."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from cudafit.index.requirements import read_text
from cudafit.index.trust import UntrustedError, require_filled
from cudafit.model.errors import CudafitError, naming
from cudafit.model.project import Line, Service
from cudafit.projects.dockerfile import read_dockerfile
from cudafit.projects.documents import items, line_of, mapping, read_yaml, texts
from cudafit.projects.instructions import expanded
from cudafit.projects.stack import Container, Context, DeclaredStack, ProjectFile, container_of

MAX_CONTAINERS = 200
_MAX_EXTENDS = 10
_AFFECTS_VERDICT = {"image", "build", "extends", "gpus", "deploy", "runtime", "devices"}
_AFFECTS_LOADING = re.compile(r"LD_\w+|(PYTHON)?PATH|CUDA_\w+|NVIDIA_(?!API)\w+")


def read_deployment(source: ProjectFile, context: Context) -> list[DeclaredStack]:
    """Returns a stack for each container of a Compose file or a Kubernetes manifest."""
    stacks: list[DeclaredStack] = []
    for document in map(mapping, read_yaml(source)):
        is_compose = "services" in document and "kind" not in document
        read = _compose_stacks if is_compose else _kubernetes_stacks
        for stack in read(source, document, context):
            if any(other.name == stack.name for other in stacks):
                stack.name = f"{stack.name[:-1]} #{len(stacks) + 1})"
            stacks.append(stack)
            if len(stacks) > MAX_CONTAINERS:
                raise CudafitError(
                    f"{source.shown}: it passes the limit of {MAX_CONTAINERS} containers"
                )
    if not stacks:
        raise CudafitError(f"{source.shown}: it has no dependencies, services or containers")
    any_asks = any(stack.service and stack.service.asks_for_gpu for stack in stacks)
    for stack in stacks:
        if stack.service:
            stack.service = replace(stack.service, another_asks=any_asks)
    return stacks


def _empty_stack(source: ProjectFile, name: str, line: int) -> DeclaredStack:
    stack = DeclaredStack(f"{source.shown} ({name})", Line(source.shown, line), source.path.parent)
    stack.note(source)
    return stack


def _compose_stacks(
    source: ProjectFile, document: dict[str, Any], context: Context
) -> Iterator[DeclaredStack]:
    """Yields a stack for each service, and an undecided one for services that are not read."""
    variables = context.session.trust.readable(_dotenv(source, context) | dict(os.environ))

    def filled(value: object) -> str:
        """Returns a value with Compose's variables expanded. `$$` is a literal dollar sign."""
        with naming(f"{source.shown}, line {line_of(value)}"):
            return expanded(str(value).replace("$$", "\0"), variables).replace("\0", "$")

    override = _override_of(source.path)
    documents = read_yaml(ProjectFile.at(override, context.session)) if override else []
    overriding = mapping(next(iter(documents), None), "services")
    for name, given in mapping(document, "services").items():
        stack = _empty_stack(source, name, line_of(name))
        service = _with_extends(source, document, mapping(given), context, stack)
        if build := service.get("build"):
            fields = {k: filled(v) for k, v in (mapping(build) or {"context": build}).items()}
            arguments = {k: filled(v) for k, v in _variables_in(mapping(build).get("args")).items()}
            stack = _read_build(source, stack, fields, arguments, context)
        elif image := service.get("image"):
            stack.start = Line(source.shown, line_of(image), str(image))
            stack.container = container_of(filled(image), stack.start, context)
        else:
            stack.doubt(stack.start, "it names no image and no build")
        if stack.container:
            own = _variables_in(service.get("environment"))
            _set_variables(stack, stack.container, {k: filled(v) for k, v in own.items()})
            stack.container.command += (
                *texts(service.get("entrypoint")),
                *texts(service.get("command")),
            )
        if override and _AFFECTS_VERDICT.intersection(mapping(overriding, name)):
            why = f"Compose also applies {override.name}, which is not read"
            stack.doubt(
                stack.start, f"{why}; check what `docker compose config` prints", "everything"
            )
        stack.service = Service(
            Line(source.shown, line_of(name)), "compose", _service_asks_for_gpu(service)
        )
        yield stack
    if override and (added := overriding.keys() - mapping(document, "services").keys()):
        stack = _empty_stack(source, min(added), 1)
        stack.doubt(stack.start, f"{override.name} adds this service; check that file")
        yield stack
    for included in items(document.get("include")):
        stack = _empty_stack(source, "include", line_of(included))
        stack.doubt(stack.start, "the services of an included file are not read; check that file")
        yield stack


def _override_of(path: Path) -> Path | None:
    """Returns the override file that Compose applies to this one by default, if it exists."""
    if not path.is_absolute() or path.stem not in ("compose", "docker-compose"):
        return None
    names = (f"{path.stem}.override.{ending}" for ending in ("yml", "yaml"))
    return next(filter(Path.is_file, map(path.with_name, names)), None)


def _set_variables(stack: DeclaredStack, container: Container, variables: dict[str, str]) -> None:
    """Sets the container's variables, except those whose values are withheld as secrets.

    Such a variable is recorded as not read only if it affects how libraries load.
    """
    for name, value in variables.items():
        try:
            require_filled(value)
        except UntrustedError as error:
            if _AFFECTS_LOADING.fullmatch(name):
                stack.doubt(stack.start, f"{name} was not read: {error}", "libraries")
        else:
            container.variables[name] = value


def _with_extends(
    source: ProjectFile,
    document: dict[str, Any],
    service: dict[str, Any],
    context: Context,
    stack: DeclaredStack,
) -> dict[str, Any]:
    """Returns a service merged with those that it `extends`, and notes their files in the stack."""
    for _ in range(_MAX_EXTENDS):
        if not (parent := service.get("extends")):
            break
        if file := mapping(parent).get("file"):
            source = ProjectFile.at(source.path.parent / str(file), context.session)
            stack.note(source)
            document = mapping(next(iter(read_yaml(source)), None))
        inherited = mapping(document, "services", str(mapping(parent).get("service", parent)))
        service = inherited | {key: value for key, value in service.items() if key != "extends"}
    return service


def _read_build(
    source: ProjectFile,
    stack: DeclaredStack,
    build: dict[str, str],
    arguments: dict[str, str],
    context: Context,
) -> DeclaredStack:
    """Returns the stack that a service's `build` makes, or else `stack` with the reason why not."""
    try:
        require_filled(" ".join(build.get(key, "") for key in ("context", "dockerfile", "target")))
    except UntrustedError as error:
        stack.doubt(stack.start, f"its build was not read: {error}")
        return stack
    stack.folder = source.path.parent / build.get("context", ".")
    path = stack.folder / build.get("dockerfile", "Dockerfile")
    if inline := build.get("dockerfile_inline"):
        dockerfile_source = source._replace(
            text="\n" * source.line("dockerfile_inline").number + inline
        )
    elif path.is_file():
        dockerfile_source = ProjectFile.at(path, context.session)
    else:
        stack.doubt(stack.start, f"its {path.name} is not in {build.get('context', '.')}")
        return stack
    built = read_dockerfile(dockerfile_source, stack, context, arguments, build.get("target", ""))
    built.note(source)
    return built


def _dotenv(source: ProjectFile, context: Context) -> dict[str, str]:
    """Returns the variables of the `.env` file beside a Compose file."""
    path = source.path.absolute().with_name(".env")
    text = read_text(path.as_uri(), context.session, may_be_private=True) if path.is_file() else ""
    pairs = re.findall(r"(?m)^[ \t]*(?:export )?(\w+)=(.*?)(?: +#.*)?\s*$", text)
    return {name: value.strip("\"'") for name, value in pairs}


def _variables_in(value: object) -> dict[str, str]:
    """Returns the variables in a mapping or a list of NAME=VALUE.

    A name with no value is left out, since it is taken from the caller's shell.
    """
    pairs = mapping(value) or dict(text.partition("=")[::2] for text in texts(value) if "=" in text)
    return {name: str(text) for name, text in pairs.items() if text or isinstance(value, list)}


def _service_asks_for_gpu(service: dict[str, Any]) -> bool:
    reserved = mapping(service, "deploy", "resources", "reservations")
    devices = str([service.get("devices"), service.get("device_requests"), reserved])
    return bool(
        service.get("gpus")
        or "nvidia" in str(service.get("runtime"))
        or re.search(r"(?i)nvidia|gpu|/dev/dxg", devices)
    )


def _kubernetes_stacks(
    source: ProjectFile, document: dict[str, Any], context: Context
) -> Iterator[DeclaredStack]:
    """Yields a stack for each container, and for each init container that asks for a GPU."""
    for owner, pod in _pod_specs(document, ""):
        for key in ("containers", "initContainers"):
            for container in map(mapping, items(pod.get(key))):
                asks = _container_asks_for_gpu(container, pod)
                if (image := container.get("image")) and (asks or key == "containers"):
                    stack = _empty_stack(
                        source, f"{owner}/{container.get('name', '')}".strip("/"), line_of(image)
                    )
                    rows = map(mapping, items(container.get("env")))
                    variables = {str(r.get("name")): str(r["value"]) for r in rows if "value" in r}
                    command = (*texts(container.get("command")), *texts(container.get("args")))
                    stack.container = Container(str(image), stack.start, variables, command)
                    stack.service = Service(stack.start, "kubernetes", asks)
                    yield stack


def _container_asks_for_gpu(container: dict[str, Any], pod: dict[str, Any]) -> bool:
    resources = mapping(container, "resources")
    amounts = mapping(resources, "requests") | mapping(resources, "limits")
    return bool(
        any(re.search("nvidia|gpu", name) and n != "0" for name, n in amounts.items())
        or resources.get("claims")
        or "nvidia" in str(pod.get("runtimeClassName"))
    )


def _pod_specs(top: object, owner: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each Pod spec in a document, after the name of the workload that holds it.

    The whole document is searched, since each kind of workload nests its Pods in its own way.
    """
    pending = [(owner, top)]
    for name, node in pending:
        if isinstance(node, list):
            pending += [(name, item) for item in node]
        elif isinstance(node, dict):
            name = name or str(mapping(node, "metadata").get("name", ""))
            if isinstance(node.get("containers"), list):
                yield name, node
            else:
                pending += [(name, value) for value in node.values()]
