"""Tells from an extension's bytes which releases of NumPy it was compiled for.

NumPy's header compiles `import_array` into every user of its C interface. With the headers of
NumPy 2 that function names `numpy._core`, and what is built with them can run under both.
"""

import re

from cudafit.formats.window import Window
from cudafit.model.binary import NumpyUse
from cudafit.model.versions import Version

_FOR_BOTH = b"numpy._core"
_IMPORT_ARRAY = b"module compiled against ABI version"
# Cython compares the sizes of NumPy's types at import, and that of dtype has changed.
# The last text comes with `cimport numpy`; a module may name the types without that.
_CYTHON_TYPES = (
    b"flatiter\0",
    b"may indicate binary incompatibility",
    b"numpy.core.multiarray failed to import",
)
_PYBIND11 = b"pybind11 numpy support requires"

# On x86-64, `import_array` calls entry 211 of NumPy's table for its feature version, and compares
# the answer with one less than the version that it needs.
_ENTRY = (211 * 8).to_bytes(4, "little")
_COMPARISON = re.compile(rb"\xff[\x90-\x97]%s.{0,16}?\x83\xf8(.)" % re.escape(_ENTRY), re.DOTALL)
# The first release with each feature version, from numpyconfig.h.
_RELEASES = {14: (1, 20), 15: (1, 22), 16: (1, 23), 17: (1, 25), 18: (2, 0), 19: (2, 1), 20: (2, 3)}


def numpy_1_use(constants: Window) -> NumpyUse:
    """Returns how it uses NumPy 1's interface. Empty if it does not, or takes NumPy 2 as well."""
    if constants.find(b"numpy") < 0 or constants.find(_FOR_BOTH) >= 0:
        return ""
    if constants.find(_IMPORT_ARRAY) >= 0:
        return "c-api"
    if all(constants.find(text) >= 0 for text in _CYTHON_TYPES):
        return "c-api"
    return "pybind11" if constants.find(_PYBIND11) >= 0 else ""


def oldest_numpy(constants: Window, code: Window) -> Version:
    """Returns the oldest NumPy that its `import_array` accepts. Empty if that cannot be told."""
    if constants.find(_IMPORT_ARRAY) < 0:
        return ()
    at = 1
    while (at := code.find(_ENTRY, at + 1)) >= 0:
        if match := _COMPARISON.match(code.read(at - 2, 32)):
            return _RELEASES.get(match[1][0] + 1, ())
    return ()
