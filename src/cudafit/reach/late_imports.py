"""How a package's functions import an extension that the package's own import does not load."""

import ast
from collections.abc import Iterator
from posixpath import join

from cudafit.imports.source import parse
from cudafit.imports.statements import swallows
from cudafit.packages.site import Distribution, Site
from cudafit.reach.imports import module_name

_MAX_FILES = 3000


def is_always_guarded(site: Site, package: Distribution, path: str) -> bool:
    """Whether the package's source imports this extension, and goes on wherever that fails."""
    top, *inner = module_name(package.relative(path)).split(".")
    if not inner:
        return False
    files = [file for file, _ in site.tree.walk(join(package.folder, top)) if file.endswith(".py")]
    texts = (site.tree.text(file) or "" for file in files if len(files) <= _MAX_FILES)
    modules = (parse(text) or [] for text in texts if inner[-1] in text)
    guards = [each for module in modules for each in _guards(module, inner[-1], False)]
    return bool(guards) and all(guards)


def _guards(statements: list[ast.stmt], name: str, is_guarded: bool) -> Iterator[bool]:
    """Yields, for each import of a module with this last name, whether it is guarded."""
    for statement in statements:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            dotted = [getattr(statement, "module", ""), *(alias.name for alias in statement.names)]
            if any(name in (each or "").split(".") for each in dotted):
                yield is_guarded
        elif isinstance(statement, ast.Try):
            yield from _guards(
                statement.body, name, is_guarded or any(map(swallows, statement.handlers))
            )
            rest = [inner for handler in statement.handlers for inner in handler.body]
            yield from _guards([*rest, *statement.orelse, *statement.finalbody], name, is_guarded)
        elif not (isinstance(statement, ast.If) and "TYPE_CHECKING" in ast.unparse(statement.test)):
            children = [c for c in ast.iter_child_nodes(statement) if isinstance(c, ast.stmt)]
            yield from _guards(children, name, is_guarded)
