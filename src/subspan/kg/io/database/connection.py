"""Open a database read-only, in one transaction. No error shows its password."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from subspan.runtime.errors import InputError, RunError
from subspan.runtime.imports import require_extra
from subspan.runtime.urls import sqlite_uri
from subspan.tables.databases import Database

if TYPE_CHECKING:
    from sqlalchemy import URL, Connection, Engine

_MYSQL = (
    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
    "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY",
)
_BEGIN = {
    "sqlite": ("BEGIN",),
    "postgresql": (
        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
        "SET LOCAL TIME ZONE 'UTC'",
        "SET LOCAL DateStyle = 'ISO'",
    ),
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
    "oracle": ("SET TRANSACTION READ ONLY",),
    "mssql": ("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE",),
}
_CONNECT_SECONDS = 10
# The cure for each pattern in a driver's message. The first that matches is given.
_CURES = {
    "password|authenticat|access denied|login failed|role .* does not": (
        "Check the user and the password. In a URL, write @ as %40 and % as %25."
    ),
    "database .* does not exist|unknown database": "Check the database's name.",
    "permission denied": "Ask for the right to read it, or leave it out with `skip_tables`.",
    "locked": "Try again when the program that writes to it has finished.",
    "malformed|not a database": "The file is damaged or no database. Copy it again.",
    "unable to open|readonly": "Check that you may read the file, or copy it to your own folder.",
    "refused|resolve|translate|timeout|timed out|unreachable|no route|running|can't connect": (
        "Check the host and the port, and that the server is running."
    ),
}


@contextmanager
def connected(database: Database) -> Iterator["Connection"]:
    """Yield a connection that sees one state of the database. Its transaction is rolled back."""
    require_extra("sqlalchemy", "sql", f"Reading the database {database.name}")
    from sqlalchemy import exc

    engine = _engine(database)
    try:
        with engine.connect() as connection:
            for statement in _BEGIN.get(engine.dialect.name, ()):
                connection.exec_driver_sql(statement)
            yield connection
    except (exc.SQLAlchemyError, engine.dialect.loaded_dbapi.Error) as error:
        raise _explained(error, database) from None
    finally:
        engine.dispose()


def _engine(database: Database) -> "Engine":
    from sqlalchemy import create_engine, exc

    if database.path:
        return create_engine("sqlite://", creator=partial(_open_file, database.path))
    url = _with_defaults(database.url)
    try:
        return create_engine(url)
    except exc.NoSuchModuleError:
        problem = (
            f"SQLAlchemy knows no database or driver {url.drivername!r}. Check the spelling, "
            "or install the package that adds it."
        )
    except ImportError as error:
        is_ours = url.drivername == "postgresql+psycopg"
        cure = "Install it: pip install 'subspan[sql]'" if is_ours else "Install it"
        problem = (
            f"the driver {error.name or url.get_driver_name()} is not installed. {cure}. "
            "Or name another in the URL, as in mysql+pymysql://host/name."
        )
    except (exc.ArgumentError, ValueError, TypeError):
        problem = "the driver does not take the settings after the URL's ?. Correct them."
    raise InputError(f"Cannot read {database.name}: {problem}")


def _with_defaults(text: str) -> "URL":
    from sqlalchemy import make_url

    url = make_url(text)
    if url.drivername in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg")
    if url.drivername.startswith("postgresql+psycopg"):  # or a silent host is waited for minutes
        url = url.set(query={"connect_timeout": str(_CONNECT_SECONDS), **url.query})
    return url


def _open_file(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(sqlite_uri(path.absolute(), "ro"), uri=True)
    connection.text_factory = partial(str, encoding="utf-8", errors="replace")
    return connection


def _explained(error: Exception, database: Database) -> Exception:
    """Return an error with the first line of the driver's message, and the cure."""
    said = database.hide_secrets(str(getattr(error, "orig", None) or error))
    line = said.strip().partition("\n")[0].rstrip(". ")
    if getattr(error, "connection_invalidated", False):
        return RunError(
            f"The connection to {database.name} was lost: {line}. "
            "Check the server and the network, and try again."
        )
    cures = (cure for pattern, cure in _CURES.items() if re.search(f"(?i){pattern}", line))
    cure = next(cures, "Correct that, or choose other tables with `tables` or `skip_tables`.")
    return InputError(f"Cannot read {database.name}: {line}. {cure}")
