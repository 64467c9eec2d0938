"""Recognise a database's URL, and keep its password out of text."""

import os
import re

_SCHEME = r"\b(?!(?:https?|ftp|file|s3a?|gs|hdfs):)[a-z][\w+]+"
_SECRET_KEY = r"\b(?:\w*password|passwd|pwd|odbc_connect)="
# Malformed URLs count too, so that no message repeats them as the name of a missing file.
_URL = re.compile(rf"(?is)\s*(jdbc:)?{_SCHEME}://.*|[^/\\]*(//[^/]*)?:[^\\].*@.*|.*{_SECRET_KEY}.*")
_USER = re.compile(rf"(?i)({_SCHEME}:/+[^\s:/]*:).*@")
_QUERY = re.compile(rf"(?i)({_SECRET_KEY})\S+")


def is_url(source: object) -> bool:
    """Say whether `source` is meant as a database's URL."""
    if not isinstance(source, str) or not _URL.fullmatch(source):
        return False
    return not os.path.exists(source)  # noqa: PTH110, because Path raises for a very long name


def without_passwords(text: str) -> str:
    """Replace the password of each URL in some text by asterisks."""
    return _USER.sub(r"\1***@", _QUERY.sub(r"\1***", text))
