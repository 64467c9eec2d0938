"""Recognise or make a database's URL, and keep its password out of text."""

import os
import re
from pathlib import PurePath
from urllib.parse import quote

_SCHEME = r"\b(?!(?:https?|ftp|file|s3a?|gs|hdfs):)[a-z][\w+]+"
_SECRET_KEY = r"\b(?:\w*(?:password|token|secret)|passwd|pwd|odbc_connect)="
# Malformed URLs count too, so that no message repeats them as the name of a missing file.
_URL = re.compile(rf"(?is)\s*(jdbc:)?{_SCHEME}://.*|[^/\\]*(//[^/]*)?:[^\\].*@.*|.*{_SECRET_KEY}.*")
_PORT = r"\d*([/:][^@\s]*)?(\s|$)"
_USER = re.compile(rf"(?i)({_SCHEME}:/+[^\s:/]*:)(?!{_PORT}).*@")
_HAS_PASSWORD = re.compile(rf"(?is):(?!//).*@|{_SECRET_KEY}")
_QUERY = re.compile(rf"(?i)({_SECRET_KEY})\S+")


def is_url(source: object) -> bool:
    """Say whether `source` is meant as a database's URL."""
    if not isinstance(source, str) or not _URL.fullmatch(source):
        return False
    return not os.path.exists(source)  # noqa: PTH110, because Path raises for a very long name


def sqlite_uri(path: PurePath, mode: str) -> str:
    """Return a file's URI. SQLite refuses the host that `as_uri` gives a Windows network path."""
    return f"file:{quote(os.fsencode(path), safe='')}?mode={mode}"


def has_password(value: object) -> bool:
    """Say whether a value, or any item of a list, is a URL that holds a password or a token."""
    if isinstance(value, list | tuple):
        return any(map(has_password, value))
    return is_url(value) and bool(_HAS_PASSWORD.search(str(value)))


def without_passwords(text: str) -> str:
    """Replace the password of each URL in some text by asterisks."""
    return _USER.sub(r"\1***@", _QUERY.sub(r"\1***", text))
