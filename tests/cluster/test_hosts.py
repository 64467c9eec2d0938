"""`kg complete` on separate hosts: torchrun with two nodes, and a Spark master with two workers."""

import json
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import polars as pl
import psutil
import pytest
from graphs import QUICK_BLEND, family_facts, write_facts
from hosts import ADDRESSES, INTERFACE, Hosts

from subspan import kg

pytestmark = pytest.mark.slow
LOST = "Run the same command again"
SILENT = "did not answer within train.timeout"


@pytest.fixture
def hosts(tmp_path):
    with Hosts(tmp_path) as made:
        made.connect()
        write_facts(tmp_path / "facts.tsv", family_facts())
        yield made


@pytest.fixture(scope="module")
def local_list(tmp_path_factory):
    """The list of two local workers. Making it also compiles the kernels, so no host waits for that."""
    data = write_facts(tmp_path_factory.mktemp("local") / "facts.tsv", family_facts())
    return kg.complete(data, workers=2, settings=QUICK_BLEND)


def complete(run, timeout=100):
    settings = QUICK_BLEND | {"train.timeout": timeout}
    flags = [f"--set={key}={value}" for key, value in settings.items()]
    return ["kg", "complete", "facts.tsv", "--run", run, "--out", f"{run}.parquet", *flags]


def wait_for_stage(hosts, run, fold, name):
    hosts.wait_until(lambda: any(hosts.folder.glob(f"{run}/stages/fold-{fold}/{name}-*.safetensors")))


def kill_worker(hosts, host):
    """Kill the youngest Python process of a host. Its launcher lives on."""
    pythons = []
    for process in hosts.processes(host):
        with suppress(psutil.NoSuchProcess):
            pythons += [process] * process.name().startswith("python")
    max(pythons, key=psutil.Process.create_time).kill()


def test_torchrun_on_two_nodes(hosts, local_list):
    def start(port, restarts, command):
        launcher = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", f"--max-restarts={restarts}"]
        launcher += [f"--master-addr={ADDRESSES[1]}", f"--master-port={port}"]
        program = ["-m", "--", "subspan", *command]  # without --, torchrun would take --run for its own
        environment = {"GLOO_SOCKET_IFNAME": INTERFACE, "OMP_NUM_THREADS": "1"}
        return [
            hosts.start(1 + n, f"node{n}", *launcher, f"--node-rank={n}", *program, **environment)
            for n in range(2)
        ]

    def read(name):
        return (hosts.folder / name).read_text()

    nodes = start(29500, 0, complete("whole"))
    assert [node.wait(200) for node in nodes] == [0, 0], hosts.logs()
    assert pl.read_parquet(hosts.folder / "whole.parquet").equals(local_list)
    assert "Wrote 100 row(s)" in read("node0.out") and "How far to trust" in read("node0.out")
    assert not read("node1.out") and "mining rules" not in read("node1.err")

    # After the kill, torchrun itself repeats the command.
    nodes = start(29501, 1, complete("broken", timeout=8))
    wait_for_stage(hosts, "broken", 0, "rules")
    kill_worker(hosts, 2)
    hosts.wait_until(lambda: LOST in read("node0.err"))
    wait_for_stage(hosts, "broken", 1, "examples")
    hosts.unplug(2)
    assert nodes[0].wait(60) == 1
    assert SILENT in read("node0.err")
    hosts.plug(2)
    assert nodes[1].wait(60) == 1
    assert not (hosts.folder / "broken.parquet").exists()

    nodes = start(29502, 0, complete("broken"))
    assert [node.wait(200) for node in nodes] == [0, 0], hosts.logs()
    assert pl.read_parquet(hosts.folder / "broken.parquet").equals(local_list)


@pytest.mark.skipif(not shutil.which("java"), reason="Spark needs Java")
def test_spark_with_two_workers(hosts, local_list):
    home = Path(pytest.importorskip("pyspark").__file__).parent
    master = f"spark://{ADDRESSES[0]}:7077"

    def start(host, name, *command):
        environment = {"SPARK_HOME": str(home), "PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": ADDRESSES[host]}
        environment["SPARK_LOCAL_HOSTNAME"] = ADDRESSES[host]
        environment["SPARK_LOCAL_DIRS"] = environment["SPARK_WORKER_DIR"] = str(hosts.folder / name)
        environment["JAVA_TOOL_OPTIONS"] = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"  # short-lived JVMs start sooner
        return hosts.start(host, name, *command, **environment)

    def submit(command):
        (hosts.folder / "ended").unlink(missing_ok=True)
        print(json.dumps(["ended", *command, "--spark", master, "--workers", "2"]), file=driver.stdin, flush=True)

    def outcome(seconds=200):
        hosts.wait_until((hosts.folder / "ended").exists, seconds)
        return json.loads((hosts.folder / "ended").read_text())

    daemon = home / "bin/spark-class"
    start(0, "master", daemon, "org.apache.spark.deploy.master.Master", "--host", ADDRESSES[0])
    hosts.wait_until(lambda: "ALIVE" in (hosts.folder / "master.err").read_text())
    for host in (1, 2):
        start(host, f"worker{host}", daemon, "org.apache.spark.deploy.worker.Worker", "-c", 1, "-m", "1g", master)
    conf = {"spark.ui.enabled": "false", "spark.scheduler.barrier.maxConcurrentTasksCheck.interval": "1s"}
    conf["spark.scheduler.barrier.maxConcurrentTasksCheck.maxFailures"] = "150"
    driver = start(0, "driver", sys.executable, Path(__file__).with_name("hosts_driver.py"), master, json.dumps(conf))

    submit(complete("whole"))
    code, err = outcome()
    assert code == 0, err
    assert "mining rules" in err and "finding missing facts" in err
    assert pl.read_parquet(hosts.folder / "whole.parquet").equals(local_list)

    submit(complete("broken"))
    wait_for_stage(hosts, "broken", 0, "rules")
    kill_worker(hosts, 2)
    code, err = outcome(60)
    assert code == 1 and "ended with code -9" in err and LOST in err, err

    submit(complete("broken", timeout=4))
    wait_for_stage(hosts, "broken", 1, "examples")
    hosts.unplug(2)
    code, err = outcome(40)  # Spark alone would take a minute or two
    assert code == 1 and SILENT in err and LOST in err, err
    hosts.plug(2)

    submit(complete("broken"))
    code, err = outcome()
    assert code == 0, err
    assert pl.read_parquet(hosts.folder / "broken.parquet").equals(local_list)
