"""Where a database is: a SQLite file, or a URL whose password no message may show."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import parse_qsl, unquote

from subspan.runtime.errors import InputError
from subspan.tables.packed import describe_path, reading

_SQLITE = b"SQLite format 3\0"
_FILE_URL = re.compile(r"sqlite(?:\+\w+)?:///(?:file:)?(?P<path>[^?]+)(\?.*)?")
# Stricter than SQLAlchemy, which takes the rest of a password that holds an @ for the host.
_SERVER_URL = re.compile(
    r"(?P<scheme>(?!sqlite)\w+(\+\w+)?://)"
    r"((?P<user>[^:/?]*)(:(?P<password>(?![^@]*\?[^@]*=)[^@]*))?@)?"
    r"(?P<place>(\[[^]@/]+\]|[^\s:/?@;=]*)(:\d+)?(/[^?@;=&]*)?)"
    r"(\?(?P<query>[^@]*))?"
)


@dataclass(frozen=True)
class Database:
    """A SQLite file at `path`, or else a server at `url`."""

    name: str
    """What messages call it. It has neither the URL's password nor its query."""
    path: Path | None = None
    url: str = field(default="", repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)

    @classmethod
    def in_file(cls, path: Path) -> Self:
        """Return the database in a SQLite file."""
        return cls(describe_path(path), path)

    @classmethod
    def at(cls, url: str) -> Self:
        """Return the database at a SQLAlchemy URL."""
        if file := _FILE_URL.fullmatch(url):
            path = Path(unquote(file["path"]))
            with reading(path):
                path.stat()
            return cls.in_file(path)
        if not (parts := _SERVER_URL.fullmatch(url)):
            raise InputError(
                "The database's URL is malformed. Write it like postgresql://user@host:5432/name "
                "or sqlite:///file.db. A password follows the user and a colon. In it, write @ as "
                "%40, ? as %3F and % as %25."
            )
        user = f"{parts['user']}@" if parts["user"] else ""
        secrets = [parts["password"] or "", unquote(parts["password"] or "")]
        for key, value in parse_qsl(parts["query"] or ""):
            if re.search(r"(?i)pass|pwd|secret|token|key|odbc", key):
                secrets.append(value)
        name = parts["scheme"] + user + parts["place"]
        return cls(name, url=url, secrets=tuple(filter(None, secrets)))

    def hide_secrets(self, text: str) -> str:
        """Remove the URL's secrets from a driver's message."""
        for secret in self.secrets:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
        return text


def is_sqlite(path: Path) -> bool:
    """Say whether a file is a SQLite database, whatever its suffix."""
    with reading(path):
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(len(_SQLITE)) == _SQLITE
