"""Three hosts on this machine. Each is a network namespace, and the first holds the bridge that links them."""

import os
import shutil
import subprocess
import time
import uuid
from contextlib import ExitStack, suppress

import psutil
import pytest

ADDRESSES = [f"198.51.100.{number}" for number in (1, 2, 3)]  # reserved for examples; no route leads out
INTERFACE = "lan"


class Hosts(ExitStack):
    """When its block ends, so do the namespaces and every process in them."""

    def __init__(self, folder, **environment):
        super().__init__()
        self.folder = folder
        self._environment = os.environ | {"TMPDIR": str(folder)} | environment
        self._names = [f"subspan-{uuid.uuid4().hex[:8]}-{host}" for host in range(len(ADDRESSES))]

    def connect(self):
        """Make the hosts, or skip the test."""
        if not shutil.which("ip"):
            pytest.skip("network namespaces need the command ip, from iproute2")
        try:
            for host, name in enumerate(self._names):
                subprocess.run(["ip", "netns", "add", name], check=True, capture_output=True, text=True)
                self.callback(self._remove, host)
            self._ip(0, f"link add name {INTERFACE} type bridge")
            for host, name in list(enumerate(self._names))[1:]:
                self._ip(0, f"link add name port{host} type veth peer name {INTERFACE} netns {name}")
                self._ip(0, f"link set dev port{host} up")
                self.plug(host)
            for host, address in enumerate(ADDRESSES):
                self._ip(host, f"address add {address}/24 dev {INTERFACE}")
                self._ip(host, f"link set dev {INTERFACE} up")
                self._ip(host, "link set dev lo up")
        except subprocess.CalledProcessError as error:
            pytest.skip(f"network namespaces cannot be made here: {error.stderr.strip()}")

    def plug(self, host):
        self._ip(0, f"link set dev port{host} master {INTERFACE}")

    def unplug(self, host):
        """Drop a host's packets silently, as a broken switch does."""
        self._ip(0, f"link set dev port{host} nomaster")

    def start(self, host, name, *command, **environment):
        """Start a command on a host. It writes to the files NAME.out and NAME.err."""
        command = ["ip", "netns", "exec", self._names[host], *map(str, command)]
        with (self.folder / f"{name}.out").open("w") as out, (self.folder / f"{name}.err").open("w") as err:
            streams = {"stdin": subprocess.PIPE, "stdout": out, "stderr": err}
            environment = self._environment | environment
            process = subprocess.Popen(command, cwd=self.folder, env=environment, text=True, **streams)
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def processes(self, host):
        """Return the processes on a host, which all descend from those that `start` began."""
        listed = subprocess.check_output(["ip", "netns", "pids", self._names[host]])
        found = []
        for number in listed.split():
            with suppress(psutil.NoSuchProcess):
                found.append(psutil.Process(int(number)))
        return found

    def find(self, host, text):
        """Return the oldest process on a host whose command line has the text."""
        found = []
        for process in self.processes(host):
            with suppress(psutil.NoSuchProcess):
                if text in " ".join(process.cmdline()):
                    found.append(process)
        assert found, f"host {host} runs no {text}"
        return min(found, key=psutil.Process.create_time)

    def wait_until(self, is_done):
        deadline = time.monotonic() + 300
        while not is_done():
            assert time.monotonic() < deadline, self.logs()
            time.sleep(0.05)

    def read(self, name):
        return (self.folder / name).read_text()

    def logs(self):
        return "\n".join(f"{path.name}:\n{path.read_text()[-2000:]}" for path in sorted(self.folder.glob("*.err")))

    def _ip(self, host, command):
        subprocess.run(["ip", "-n", self._names[host], *command.split()], check=True, capture_output=True, text=True)

    def _remove(self, host):
        try:
            while left := self.processes(host):
                for process in left:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
        finally:
            subprocess.run(["ip", "netns", "delete", self._names[host]], check=True)
