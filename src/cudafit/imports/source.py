"""Parses a module. Its functions' bodies, which are most of it, wait until they are called."""

import ast
import re
import warnings
from collections import Counter
from functools import cached_property, lru_cache

MAX_SOURCE = 2 << 20

# Each alternative starts with a character that no other does, so that nothing is matched twice.
_STRING = (
    r'"""[^"\\]*(?:(?:\\.|"(?!""))[^"\\]*)*(?:"""|\Z)'
    r"|'''[^'\\]*(?:(?:\\.|'(?!''))[^'\\]*)*(?:'''|\Z)"
    r'|"(?!"")[^"\\\n]*(?:\\.[^"\\\n]*)*(?:"|(?=\n))'
    r"|'(?!'')[^'\\\n]*(?:\\.[^'\\\n]*)*(?:'|(?=\n))"
    r"|#[^\n]*(?=\n)"
)
_REST_OF_LINE = rf"""[^\n"'#\\]*(?:(?:{_STRING}|\\.)[^\n"'#\\]*)*(?:\n|\Z)"""


def _parentheses(depth: int) -> str:
    """Returns a pattern for balanced parentheses that nest up to this depth."""
    inner = f"|{_parentheses(depth - 1)}" if depth else ""
    return rf"""\([^()"'#]*(?:(?:{_STRING}{inner})[^()"'#]*)*\)"""


_HEADER = rf"def \w+{_parentheses(3)}[^:\n#]*:[ \t]*(?:#[^\n]*)?\n"
_BODY = rf"(?:[ \t]*(?:#[^\n]*)?\n|(?P=indent) {_REST_OF_LINE})+"
_FUNCTION = rf"(?P<header>\n(?P<indent> *){_HEADER})(?P<body>{_BODY})"
_SCANNER = re.compile(f"{_FUNCTION}|{_STRING}", re.DOTALL)
_GLOBAL = re.compile(r"\n[ \t]+global[ \t]+([\w, ]+)")
_CHANGE = re.compile(
    r"\.(?:append|add|update|extend|setdefault|insert|pop|remove|clear)\("
    r"|\[[^\n=]{0,80}\] *\+?=[^=]"
)
_LOADS = re.compile(r"CDLL|LoadLibrary|load_librar|load_nvidia|dlopen|preload")
_LAST_WORD = re.compile(r"\b\w+\Z")
_ADDS_NAMES = re.compile(
    r"globals\(\)|locals\(\)|vars\(\)|\bexec\(|\bsetattr\(|\.modules\b|__dict__|global_enum"
)


class ModuleSource:
    """One module's text and statements."""

    def __init__(self, text: str) -> None:
        self.text = "\n" + text.replace("\r\n", "\n") + "\n"
        self._bodies: dict[int, str] = {}
        """The text that was left out, by the line on which it starts."""
        self._parsed: dict[int, list[ast.stmt] | None] = {}

    @cached_property
    def statements(self) -> list[ast.stmt] | None:
        """Its statements, with `pass` for functions' bodies; None if it cannot be parsed."""
        if len(self.text) > MAX_SOURCE:
            return None
        statements = parse(self._without_bodies())
        if statements is None:
            self._bodies.clear()
            return parse(self.text[1:])
        return statements

    def body_of(self, function: ast.FunctionDef) -> list[ast.stmt] | None:
        """Returns a function's real body, parsed on first use; None if it cannot be parsed."""
        line = function.body[0].lineno
        if line not in self._bodies or not isinstance(function.body[0], ast.Pass):
            return function.body
        if line not in self._parsed:
            outer = parse("\n" * (line - 2) + "def _():\n" + self._bodies[line])
            self._parsed[line] = None
            if outer and len(outer) == 1 and isinstance(outer[0], ast.FunctionDef):
                self._parsed[line] = outer[0].body
        return self._parsed[line]

    @cached_property
    def words(self) -> frozenset[str]:
        """Every whole word in the text."""
        return frozenset(re.findall(r"\w+", self.text))

    def mentions(self, word: str) -> bool:
        """Whether the text has this whole word anywhere."""
        return word in self.text and bool(re.search(rf"\b{re.escape(word)}\b", self.text))

    @cached_property
    def changed_by_functions(self) -> Counter[str]:
        """The names in `global` statements, and how many each is in."""
        lists = _GLOBAL.findall(self.text) if "global " in self.text else []
        return Counter(name.strip() for names in lists for name in names.split(","))

    def may_change(self, collection: str) -> bool:
        """Whether one of its functions changes the list or dictionary of this name."""
        return collection in self._changed_collections

    @cached_property
    def _changed_collections(self) -> frozenset[str]:
        """The names on which its functions call `append` or the like, or set an item."""
        bodies = "".join(self._bodies.values()) if self._bodies else self.text
        starts = (match.start() for match in _CHANGE.finditer(bodies))
        names = (_LAST_WORD.search(bodies, max(0, start - 80), start) for start in starts)
        return frozenset(name[0] for name in names if name)

    @cached_property
    def loads_in_a_function(self) -> bool:
        """Whether the text of one of its functions shows signs of loading a library."""
        return any(map(_LOADS.search, self._bodies.values()))

    @property
    def is_a_copy_of_packaging_version(self) -> bool:
        """Whether it is `packaging.version`, of which pandas, SciPy and others keep their own."""
        return "\nVERSION_PATTERN = " in self.text and "\nclass Version(_BaseVersion)" in self.text

    @cached_property
    def adds_names(self) -> bool:
        """Whether it may get names in a way that its statements do not show."""
        return _ADDS_NAMES.search(self.text) is not None

    def _without_bodies(self) -> str:
        """Returns the text with `pass` for each function's body, and keeps the bodies.

        Line numbers stay the same.
        """
        text, parts = self.text, []
        position = copied = line = 0
        while match := _SCANNER.search(text, position):
            position = match.end()
            if body := match["body"]:
                kept = text[copied : match.end("header")]
                line += kept.count("\n")
                self._bodies[line] = body
                lines = body.count("\n")
                parts += [kept, match["indent"], " pass", "\n" * (lines - 1)]
                line += lines - 1
                # The body's last line end is also where the next function starts.
                position = copied = match.end() - 1
        return "".join([*parts, text[copied:]])[1:]


@lru_cache(maxsize=8000)
def source_of(text: str) -> ModuleSource:
    """Returns the shared ModuleSource for a text.

    Plans judge nearly the same environment many times, so each text is parsed once.
    """
    return ModuleSource(text)


def parse(text: str) -> list[ast.stmt] | None:
    """Returns a module's statements, or None if this Python cannot parse it."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
