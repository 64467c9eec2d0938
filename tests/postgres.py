"""A PostgreSQL server of the tests' own, in a temporary folder."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

USER = "reader"
PASSWORD = "s3cr3t@/Zq"
ENCODED = "s3cr3t%40%2FZq"


class Server:
    def __init__(self, programs, port):
        self._programs = programs
        self.port = port
        self._numbers = itertools.count()

    def url(self, name, password=ENCODED):
        return f"postgresql://{USER}:{password}@127.0.0.1:{self.port}/{name}"

    def psql(self, name, script, **environment):
        """Run a script as a person would, and return what it prints."""
        address = "-h", "127.0.0.1", "-p", str(self.port), "-U", USER, "-d", name
        command = [self._programs / "psql", "-XqAt", "-v", "ON_ERROR_STOP=1", *address]
        environment = os.environ | {"PGPASSWORD": PASSWORD, "PGCLIENTENCODING": "UTF8"} | environment
        done = subprocess.run(command, input=script.encode(), capture_output=True, env=environment)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    def create(self, script):
        """Make a new database, and return its name."""
        name = f"db{next(self._numbers)}"
        self.psql("postgres", f"CREATE DATABASE {name};\n\\c {name}\n{script}")
        return name


@contextmanager
def started():
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not found:
        pytest.skip("install PostgreSQL, whose initdb was not found")
    programs = Path(found).resolve().parent
    user = "nobody" if os.name == "posix" and os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:

        def run(program, *arguments):
            command = [programs / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        password = Path(folder, "password")
        password.write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
            shutil.chown(password, user)
        run("initdb", "--no-sync", "--no-locale", "-E", "UTF8", "-U", USER, "-A", "md5", "--pwfile", "password")
        options = f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c fsync=off"
        run("pg_ctl", "start", "-l", "log", "-o", options)
        try:
            yield Server(programs, port)
        finally:
            run("pg_ctl", "stop", "-m", "immediate")
