"""Takes logins out of any text. All that cudafit shows or stores passes through here."""

import re
from urllib.parse import quote

# An image's digest follows an @ too, and git@ names no person.
_NO_DIGEST = r"(?!sha(?:256|512):)"
_IN_URL = re.compile(
    r"(?<=://)(?!git@)"
    # A password may hold a slash that was not escaped. A port is no password.
    r'(?:[^\s/"<>]{0,4096}|[^\s/:@\[]{1,256}:(?![0-9]+/)[^\s@"]{1,256})@' + _NO_DIGEST
)
# As in user:password@host/path, perhaps after it was taken for a file's name and escaped.
_WITHOUT_SCHEME = re.compile(
    r"(?<![\w.%+-])[\w.%+-]{1,128}(?::|%3A)(?!:)[^\s/@]{1,512}(?:@|%40)"
    + _NO_DIGEST
    + r"(?=[0-9]+(?:\.[0-9]+){3}|localhost|[a-z][a-z0-9-]*(?:\.[a-z]|/|(?::|%3A)[0-9]))"
)
_IN_QUERY = re.compile(
    r"([?&](?:amp;)?[\w-]{0,40}(?:token|signature|sig|signed|credential|secret|password|key)=)"
    r"[^\s&#\"'`<>)\\]+",
    re.IGNORECASE,
)
_IN_HEADER = re.compile(r"(authorization\W{1,6}(?:basic|bearer|token) )[\w.~+/=-]+", re.IGNORECASE)

# A variable's name is no secret, and neither is the mask.
_ASSIGNED = re.compile(
    r"(\b[A-Z0-9_]{0,40}(?:TOKEN|SECRET|PASSWORD|PASSWD|_KEY)=|--(?:token|password|api-key)[= ])"
    r"""(?!["']?[$*])[^\s,;)]+"""
)

_MIN_HIDDEN = 4
_variable_of: dict[str, str] = {}


def hide_value(variable: str, value: str) -> None:
    """Has this value shown as `${VARIABLE}` from now on."""
    for form in (value, quote(value), quote(value, safe="")):
        if len(form) >= _MIN_HIDDEN:
            _variable_of[form] = variable


def without_values(text: str) -> str:
    """Returns the text with `${NAME}` for each variable's value that was filled into a URL."""
    for value in sorted(_variable_of, key=len, reverse=True):
        text = text.replace(value, f"${{{_variable_of[value]}}}")
    return text


def without_logins(text: str) -> str:
    """Returns the text with no login in its URLs, and `****` for tokens in queries and headers.

    A URL stays usable, with the login from ~/.netrc.
    """
    text = without_values(text)
    if "@" in text or "%40" in text:
        text = _WITHOUT_SCHEME.sub("", _IN_URL.sub("", text))
    if "?" in text:
        text = _IN_QUERY.sub(r"\1****", text)
    return _IN_HEADER.sub(r"\1****", text) if "uthorization" in text else text


def without_secrets(quote: str) -> str:
    """Returns a line of a log or a recipe with `****` for a value that is named as a secret."""
    return _ASSIGNED.sub(r"\1****", quote)
