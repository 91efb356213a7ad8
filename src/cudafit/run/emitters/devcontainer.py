"""A devcontainer.json."""

from cudafit.run.emitters.text import as_json, each_text, pruned, short_name
from cudafit.run.engines.docker import flags, variables_of
from cudafit.run.plan import CannotRunError, RunPlan
from cudafit.run.request import Request


def document(plan: RunPlan, request: Request) -> str:
    """Returns the plan as a devcontainer.json."""
    variables = dict(request.variables) | variables_of(plan.wiring)
    arguments = [*flags(plan.wiring, request), *request.engine_arguments]
    each_text([arguments, variables, list(variables)], _require_literal)
    settings = {
        "name": short_name(plan.image),
        "image": plan.image,
        "runArgs": arguments,
        "containerEnv": {
            name: f"${{localEnv:{name}}}" if value is None else value
            for name, value in variables.items()
        },
    }
    return as_json(pruned(settings)) + "\n"


def _require_literal(text: str) -> str:
    """Returns the text, or raises CannotRunError if a devcontainer would expand part of it."""
    if "${" in text:
        raise CannotRunError(f"{text!r}: a devcontainer would expand ${{...}}, and has no escape")
    return text
