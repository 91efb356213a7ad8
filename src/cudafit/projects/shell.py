"""Splits a shell script into its simple commands, with tree-sitter-bash. Nothing is run."""

import re
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from cudafit.projects.instructions import UNKNOWN

_MAX_SCRIPT = 1 << 14  # the parser takes quadratic time over some broken scripts
_WRAPPERS = ("sudo", "exec", "time", "env", "command")
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.DOTALL)
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|\$\{[^{}]*\}""", re.DOTALL)

# Types of node in the grammar.
_SIMPLE_COMMANDS = ("command", "declaration_command", "unset_command", "test_command",
                    "variable_assignment", "variable_assignments")  # fmt: skip
_CONDITIONAL = ("if_statement", "case_statement", "for_statement", "c_style_for_statement",
                "while_statement", "function_definition")  # fmt: skip
_CHAINS = ("list", "pipeline", "negated_command")
_COMPUTED = ("command_substitution", "process_substitution", "arithmetic_expansion", "array")
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")


class ShellSyntaxError(Exception):
    """A script cannot be split into commands."""

    def __init__(self, why: str = "its shell syntax is not understood") -> None:
        super().__init__(why)


class ShellCommand(NamedTuple):
    words: list[str]
    variables: dict[str, str]
    """The assignments before its name."""
    is_conditional: bool
    """Whether it is in a branch, a loop or a function, or follows `||`."""
    writes: list[str]
    """The files that its output is redirected to."""


class _Statement(NamedTuple):
    """A node of the syntax tree, with what the nodes around it say of it."""

    node: Node
    is_conditional: bool = False
    redirects: tuple[Node, ...] = ()


def commands(script: str) -> list[ShellCommand]:
    """Returns a script's simple commands in order, with `UNKNOWN` for each `$(...)`.

    Variables are not expanded. Raises ShellSyntaxError unless the whole script is understood,
    or ValueError if that is because a quotation mark is not closed.
    """
    script = script.replace("\\\n", "")
    if len(script) > _MAX_SCRIPT:
        raise ShellSyntaxError(f"it passes the limit of {_MAX_SCRIPT:,} characters")
    source = script.encode(errors="replace")
    # The placeholder of a withheld variable, `${.NAME}`, is not valid shell.
    tree = Parser(Language(tree_sitter_bash.language())).parse(source.replace(b"${.", b"${_"))
    if tree.root_node.has_error:
        shlex.split(script, comments=True)  # raises the more telling error, if it applies
        raise ShellSyntaxError
    found = _commands(tree.root_node, source)
    return [command for command in found if command.words or command.variables]


def _commands(root: Node, source: bytes) -> Iterator[ShellCommand]:
    """Yields the commands of a syntax tree. A block's own redirects come as the no-op `:`."""
    # No recursion, since each `&&` of a chain is a level of the tree.
    pending = [_Statement(root)]
    while pending:
        statement = pending.pop()
        node = statement.node
        if node.type in _COMPUTED or any(child.type == "[[" for child in node.children):
            continue
        if node.type in _SIMPLE_COMMANDS:
            yield _command(_words(node.children, source), statement, source)
            continue
        if statement.redirects and not _redirected_child(node):
            yield _command([":"], statement, source)
        pending += reversed(list(_children(statement)))


def _children(statement: _Statement) -> Iterator[_Statement]:
    """Yields the parts of a compound statement, each with the redirects that apply to it."""
    node = statement.node
    is_conditional = statement.is_conditional or node.type in _CONDITIONAL
    redirected = _redirected_child(node)
    for child in node.children:
        is_conditional = is_conditional or child.type == "||"
        inherited = statement.redirects if child == redirected else ()
        yield _Statement(child, is_conditional, (*_redirects_of(child), *inherited))


def _redirected_child(node: Node) -> Node | None:
    """Returns the part of a statement that its redirects belong to, if it is only one."""
    if node.type == "redirected_statement":
        return node.child_by_field_name("body")
    # The grammar hangs the redirect in `a && b > file` on the whole list.
    return node.children[-1] if node.type in _CHAINS else None


def _redirects_of(node: Node) -> Iterator[Node]:
    """Yields a statement's redirects to and from files, also those that follow `<<END`."""
    if node.type != "heredoc_redirect":
        for child in node.children:
            candidates = child.children if child.type == "heredoc_redirect" else [child]
            yield from (each for each in candidates if each.type == "file_redirect")


def _command(words: list[str], statement: _Statement, source: bytes) -> ShellCommand:
    """Returns the command that the words make up, without wrappers such as `sudo`."""
    writes = []
    for redirect in statement.redirects:
        # The grammar takes the arguments after a redirect for more of its files.
        file, *arguments = _words(redirect.children_by_field_name("destination"), source) or [""]
        words += arguments
        if any(">" in child.type for child in redirect.children) and not file.isdecimal():
            writes.append(file)
    while words and words[0] in _WRAPPERS:
        del words[0]
    variables = {}
    while words and (assignment := _ASSIGNMENT.fullmatch(words[0])):
        variables[assignment[1]] = assignment[2]
        del words[0]
    return ShellCommand(words, variables, statement.is_conditional, writes)


def _words(nodes: Sequence[Node], source: bytes) -> list[str]:
    """Returns the words that a run of nodes spells, without their quotes and redirects.

    They are split anew from the source, since the grammar breaks `$A/$B/c` in two.
    """
    if not nodes:
        return []
    text, position = "", nodes[0].start_byte
    pending = list(reversed(nodes))
    while pending:
        node = pending.pop()
        if node.type in (*_COMPUTED, *_REDIRECTS):
            text += source[position : node.start_byte].decode(errors="replace")
            text += UNKNOWN if node.type in _COMPUTED else " "
            position = node.end_byte
        else:
            pending += reversed(node.children)
    text += source[position : nodes[-1].end_byte].decode(errors="replace")
    # The grammar may run two commands together, and report no error.
    if re.search(r"[;&|\n]", _QUOTED.sub("", text)):
        raise ShellSyntaxError
    return shlex.split(text)
