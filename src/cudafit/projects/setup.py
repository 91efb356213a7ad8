"""Reads setup.cfg, and as much of a setup.py as can be read without running it."""

import ast
import configparser
import re

from cudafit.index.requirements import RequirementsFiles, parse_requirement
from cudafit.index.urls import as_url
from cudafit.model.errors import CudafitError
from cudafit.projects.stack import Context, DeclaredStack, InstallStep, ProjectFile


def read_setup(source: ProjectFile, stack: DeclaredStack, context: Context) -> None:
    """Adds the `install_requires` of a setup.py or a setup.cfg to the stack.

    Where that is computed, the one requirements file that the text names is read instead.
    """
    if "install_requires" not in source.text:
        return
    stack.note(source)
    step, folder = InstallStep(), source.path.parent
    lines = (
        _requires_in_script(source.text)
        if source.path.suffix == ".py"
        else _requires_in_cfg(source.text)
    )
    if lines is None:
        named = re.findall(r"[\w./-]*requirements[\w./-]*\.(?:txt|in)", source.text)
        if len(set(named)) == 1 and (folder / named[0]).is_file():
            RequirementsFiles(context.session, step.wanted).read(as_url(named[0], folder))
        else:
            why = "its install_requires is computed, and cudafit runs nothing"
            stack.doubt(source.line("install_requires"), why)
    for text in lines or ():
        line = source.line(text, "pep508" if source.path.suffix == ".py" else "requirements")
        try:
            step.wanted.ask(parse_requirement(text, folder), line)
        except CudafitError as error:
            stack.doubt(line, str(error))
    stack.add(step)


def _requires_in_cfg(text: str) -> list[str] | None:
    """Returns a setup.cfg's `install_requires`, or None if it is broken or names a file."""
    parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#",))
    try:
        parser.read_string(text)
    except configparser.Error:
        return None
    listed = parser.get("options", "install_requires", fallback="")
    return None if listed.startswith("file:") else list(filter(None, listed.split("\n")))


def _requires_in_script(text: str) -> list[str] | None:
    """Returns a setup.py's `install_requires`, or None if it is computed.

    It must be a literal list, or a name that is given one and used for nothing else.
    """
    try:
        nodes = list(ast.walk(ast.parse(text)))
        (value,) = (
            n.value for n in nodes if isinstance(n, ast.keyword) and n.arg == "install_requires"
        )
        if isinstance(value, ast.Name):
            name = value.id
            if sum(isinstance(n, ast.Name) and n.id == name for n in nodes) != 2:
                return None
            (value,) = (
                n.value
                for n in nodes
                if isinstance(n, ast.Assign) and ast.unparse(n.targets[0]) == name
            )
        listed = ast.literal_eval(value)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return None
    return list(map(str, listed)) if isinstance(listed, list | tuple) else None
