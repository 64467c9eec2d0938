"""`kg complete` on separate hosts: torchrun with two nodes, and a Spark master with two workers."""

import json
import os
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pytest
from graphs import QUICK_BLEND, family_facts, write_facts
from hosts import ADDRESSES, INTERFACE, Hosts

from subspan import kg

pytestmark = pytest.mark.slow
HERE = Path(__file__).parent
LOST = "Run the same command again"
SILENT = "did not answer within train.timeout"
SHORT_TIMEOUT = 8


@pytest.fixture(scope="module")
def local_list(tmp_path_factory):
    """The list of two local workers. Making it also compiles the kernels, so no host waits for that."""
    data = write_facts(tmp_path_factory.mktemp("local") / "facts.tsv", family_facts())
    table = kg.complete(data, workers=2, settings=QUICK_BLEND)
    assert table.height
    return table


@pytest.fixture
def hosts(tmp_path):
    paths = [str(HERE / "pausing"), *filter(None, [os.environ.get("PYTHONPATH")])]
    with Hosts(tmp_path, PYTHONPATH=os.pathsep.join(paths), PAUSE_FOLDER=str(tmp_path)) as made:
        made.connect()
        write_facts(tmp_path / "facts.tsv", family_facts())
        yield made


def complete(run, timeout=200):
    settings = QUICK_BLEND | {"train.timeout": timeout}
    flags = [f"--set={key}={value}" for key, value in settings.items()]
    return ["kg", "complete", "facts.tsv", "--run", run, "--out", f"{run}.parquet", *flags]


def list_of(hosts, run):
    return pl.read_parquet(hosts.folder / f"{run}.parquet")


@contextmanager
def paused_after(hosts, stage, start):
    """Call `start`, and hold its run for the block, once it has saved a stage. Yield what `start` returns."""
    (hosts.folder / "pause").write_text(f"{stage}-*.safetensors")
    started = start()
    hosts.wait_until((hosts.folder / "paused").exists)
    yield started
    (hosts.folder / "paused").unlink()


def test_torchrun_on_two_nodes(hosts, local_list):
    def start(port, command, restarts=0):
        launcher = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", f"--max-restarts={restarts}"]
        launcher += [f"--master-addr={ADDRESSES[1]}", f"--master-port={port}"]
        program = ["-m", "--", "subspan", *command]  # without --, torchrun would take --run for its own
        environment = {"GLOO_SOCKET_IFNAME": INTERFACE, "OMP_NUM_THREADS": "1"}
        return [
            hosts.start(1 + rank, f"node{rank}", *launcher, f"--node-rank={rank}", *program, **environment)
            for rank in range(2)
        ]

    def codes(nodes):
        return [node.wait(300) for node in nodes]

    assert codes(start(29500, complete("whole"))) == [0, 0], hosts.logs()
    assert list_of(hosts, "whole").equals(local_list)
    assert "How far to trust" in hosts.read("node0.out") and not hosts.read("node1.out")
    assert "mining rules" in hosts.read("node0.err") and "mining rules" not in hosts.read("node1.err")

    with paused_after(hosts, "fold-0/rules", lambda: start(29501, complete("broken", SHORT_TIMEOUT))) as nodes:
        hosts.unplug(2)
    hosts.wait_until(lambda: all(SILENT in hosts.read(f"node{rank}.err") for rank in range(2)))
    hosts.plug(2)
    assert codes(nodes) == [1, 1], hosts.logs()
    assert not (hosts.folder / "broken.parquet").exists()

    # After the kill, torchrun itself repeats the command.
    with paused_after(hosts, "fold-1/examples", lambda: start(29502, complete("broken"), restarts=1)) as nodes:
        hosts.find(2, "-m subspan").kill()
    assert codes(nodes) == [0, 0], hosts.logs()
    assert LOST in hosts.read("node0.err")
    assert list_of(hosts, "broken").equals(local_list)


def start_spark(hosts, master):
    """Start a master, a worker on each of the other hosts, and a driver. Return the driver."""
    home = Path(pytest.importorskip("pyspark").__file__).parent
    # Short-lived JVMs start sooner with the first two. The others keep their files in the test's folder.
    java = f"-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Djava.io.tmpdir={hosts.folder}"

    def start(host, name, *command):
        environment = {"SPARK_HOME": str(home), "PYSPARK_PYTHON": sys.executable, "JAVA_TOOL_OPTIONS": java}
        environment |= dict.fromkeys(("SPARK_LOCAL_IP", "SPARK_LOCAL_HOSTNAME"), ADDRESSES[host])
        environment |= dict.fromkeys(("SPARK_LOCAL_DIRS", "SPARK_WORKER_DIR"), str(hosts.folder / name))
        return hosts.start(host, name, *command, **environment)

    daemon = home / "bin/spark-class"
    start(0, "master", daemon, "org.apache.spark.deploy.master.Master", "--host", ADDRESSES[0])
    hosts.wait_until(lambda: "ALIVE" in hosts.read("master.err"))
    for host in (1, 2):
        start(host, f"worker{host}", daemon, "org.apache.spark.deploy.worker.Worker", "-c", 1, "-m", "1g", master)
    return start(0, "driver", sys.executable, HERE / "hosts_driver.py", master)


@pytest.mark.skipif(not shutil.which("java"), reason="Spark needs Java")
def test_spark_with_two_workers(hosts, local_list):
    master = f"spark://{ADDRESSES[0]}:7077"
    driver = start_spark(hosts, master)
    ended = hosts.folder / "ended"

    def submit(command):
        ended.unlink(missing_ok=True)
        print(json.dumps([*command, "--spark", master, "--workers", "2"]), file=driver.stdin, flush=True)

    def outcome():
        hosts.wait_until(ended.exists)
        return json.loads(ended.read_text())

    submit(complete("whole"))
    code, err = outcome()
    assert code == 0 and "mining rules" in err, err
    assert list_of(hosts, "whole").equals(local_list)

    with paused_after(hosts, "fold-0/rules", lambda: submit(complete("broken", SHORT_TIMEOUT))):
        hosts.unplug(2)
    code, err = outcome()
    assert code == 1 and SILENT in err and LOST in err, err
    hosts.plug(2)

    with paused_after(hosts, "fold-1/examples", lambda: submit(complete("broken"))):
        worker = hosts.find(1, "subspan.cluster.children")
        hosts.find(1, "CoarseGrainedExecutorBackend").kill()
        # It must end by itself, or it could write to the run beside its successor.
        hosts.wait_until(lambda: worker not in hosts.processes(1))
    code, err = outcome()
    assert code == 1 and LOST in err, err
    assert not (hosts.folder / "broken.parquet").exists()

    submit(complete("broken"))
    code, err = outcome()
    assert code == 0 and "mining rules" not in err, err
    assert list_of(hosts, "broken").equals(local_list)
