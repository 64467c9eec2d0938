"""A campaign of faults: kills at random moments, a full disk, a read-only folder, rival processes and damaged files.

After each, the command must either give the result of an undisturbed run, or fail with a message and no traceback;
and once the cause is gone it must finish with that result. Each command runs in a fork, which spares the imports.
"""

import argparse
import ctypes
import gzip
import hashlib
import json
import os
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import torch
from measuring import print_machine, print_row

import subspan.cli
import subspan.experiments.registry
import subspan.kg.evaluation.evaluate
import subspan.kg.train
import subspan.kg.update
import subspan.stream.score

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
OFTEN = "--set train.checkpoint_every=0.05 --threads 1"
COMMANDS = {
    "train": f"kg train ../world.tsv --out run --epochs 40 {OFTEN}",
    "update": f"kg update ../first ../more.tsv --out run --epochs 300 {OFTEN}",
    "evaluate": "kg evaluate run",
    "sweep": f"sweep ../grid.toml --out run --jobs 1 {OFTEN}",
    "stream": f"stream ../events.csv.gz --out scores.csv --state run --label bad {OFTEN}",
}
GRID = (
    '[task]\nname = "regression"\nhidden = [16]\n[train]\nepochs = 20\n[grid]\n"optimizer.lr" = [0.02, 50]\nseeds = 3\n'
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--kills", type=int, default=200)
parser.add_argument("--small-disk", type=Path, help="an empty file system of some 20 MB, such as a tmpfs, to fill")
parser.add_argument("--commands", nargs="+", default=list(COMMANDS))
arguments = parser.parse_args()
dice, tally = random.Random(0), Counter()


def start(command, folder):
    """Start a command, and return a function that waits for its exit code and what it printed."""
    out, err = tempfile.TemporaryFile("w+"), tempfile.TemporaryFile("w+")  # noqa: SIM115
    if not (child := os.fork()):
        code = 1
        try:
            os.dup2(out.fileno(), 1), os.dup2(err.fileno(), 2), os.chdir(folder)
            if not os.getuid():  # permissions stop root only once it has given up Linux's capabilities
                ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)())
            sys.argv = ["subspan", *command.split(), "--json"]
            subspan.cli.main()
        except SystemExit as ending:
            code = ending.code
        except BaseException:
            traceback.print_exc()
        finally:
            sys.stdout.flush(), sys.stderr.flush(), os._exit(code or 0)

    def wait(kill_after=None):
        deadline, status = time.monotonic() + (kill_after or 300), (0, 0)
        while not (status := os.waitpid(child, os.WNOHANG))[0]:
            if time.monotonic() > deadline:
                os.kill(child, signal.SIGKILL)
            time.sleep(0.002)
        with out, err:
            return os.waitstatus_to_exitcode(status[1]), *(file.seek(0) or file.read() for file in (out, err))

    return wait


def essence(printed, folder):
    """Return a result less its times and statuses, with a digest of any scores."""

    def kept(table):
        return {key: value for key, value in table.items() if "seconds" not in key and key not in ("status", "detail")}

    scores = folder / "scores.csv"
    return json.loads(printed, object_hook=kept), scores.exists() and hashlib.sha256(scores.read_bytes()).hexdigest()


def judge(fault, name, outcome, folder, may_refuse, note=""):
    """Count an outcome as right, as a clear refusal, or as wrong."""
    code, printed, said = outcome
    reports_failure = name == "sweep" and "failed" in said.replace("failed. Training diverged", "")
    if "Traceback" in said:
        verdict = "wrong"
    elif code == 0 and essence(printed, folder) == expected[name]:
        verdict = "right"
    else:
        verdict = "refused" if may_refuse and ((code in (1, 2) and "Error: " in said) or reports_failure) else "wrong"
    tally[fault, verdict] += 1
    if verdict == "wrong":
        print(f"WRONG: {fault}, {name} {note}: exit {code}: {said[-600:]}", file=sys.stderr, flush=True)


def fresh(name, parent):
    """Return an empty place for a command, or one with the run that it reads."""
    shutil.rmtree(folder := parent / "work", ignore_errors=True)
    folder.mkdir()
    if name == "evaluate":
        shutil.copytree(root / "first", folder / "run")
    return folder


def kills(name, command, seconds):
    """Kill it again and again as it resumes, at moments spread over a whole run."""
    left = arguments.kills // len(COMMANDS)
    while left:
        folder = fresh(name, root)
        for _ in range(min(left, 4)):
            if (outcome := start(command, folder)(dice.uniform(0.01, seconds)))[0] != -signal.SIGKILL:
                break
            left, tally["kills", "made"] = left - 1, tally["kills", "made"] + 1
        else:
            outcome = start(command, folder)()
        judge("kills", name, outcome, folder, False)


def full_disk(name, command, _):
    """Leave it a little room, and then enough."""
    for room in (0, 8, 40, 300, 1000) if arguments.small_disk else ():
        folder, ballast = fresh(name, arguments.small_disk), arguments.small_disk / "ballast"
        ballast.write_bytes(bytes(shutil.disk_usage(folder).free - 1024 * room))
        judge("full disk", name, start(command, folder)(), folder, True, room)
        ballast.unlink()
        judge("full disk, then room", name, start(command, folder)(), folder, False, room)


def read_only(name, command, _):
    """Run it where it cannot write, with and without a finished run there."""
    for is_finished in (False, True):
        folder = fresh(name, root)
        if is_finished:
            shutil.copytree(root / name, folder, dirs_exist_ok=True)
        paths = [folder, *folder.rglob("*")]
        for path in paths:
            path.chmod(0o555)
        judge("read-only folder", name, start(command, folder)(), folder, name != "evaluate")
        for path in paths:
            path.chmod(0o755)


def rivals(name, command, _):
    """Start it twice at once."""
    folder = fresh(name, root)
    for outcome in [wait() for wait in [start(command, folder) for _ in range(2)]]:
        judge("two processes", name, outcome, folder, True)
    judge("two processes", name, start(command, folder)(), folder, False)


def damage(name, command, _):
    """Cut short, alter or delete each file of a finished run. A sweep's runs are like any other, and are spared."""
    harms = {
        "cut": lambda content: content[: len(content) // 2],
        "altered": lambda own: own[: (at := dice.randrange(len(own)))] + bytes([own[at] ^ 4]) + own[at + 1 :],
        "deleted": None,
    }
    for file in [path for path in sorted((root / name / "run").iterdir()) if path.is_file() and path.stat().st_size]:
        for harm, change in harms.items():
            folder = shutil.copytree(root / name, fresh(name, root), dirs_exist_ok=True)
            path = folder / "run" / file.name
            path.write_bytes(change(path.read_bytes())) if change else path.unlink()
            judge("damaged file", name, start(command, folder)(), folder, True, f"{file.name} {harm}")


print_machine()
torch.optim.SGD([torch.zeros(1)])  # the first optimizer loads much of torch
with tempfile.TemporaryDirectory() as scratch:
    root = Path(scratch)
    shutil.copy(EXAMPLES / "world.tsv", root)
    (root / "more.tsv").write_text("".join(f"Land {i}\tborders\tSpain\n" for i in range(50)))
    (root / "grid.toml").write_text(GRID)
    rows = (f"{dice.gauss():.3f},host{dice.randrange(9)},{int(dice.random() < 0.01)}\n" for _ in range(60_000))
    (root / "events.csv.gz").write_bytes(gzip.compress(("x,host,bad\n" + "".join(rows)).encode()))
    assert start("kg train world.tsv --out first --epochs 5", root)()[0] == 0
    for path in root.iterdir() if arguments.small_disk else ():
        (arguments.small_disk / path.name).unlink(missing_ok=True)
        (arguments.small_disk / path.name).symlink_to(path)
    expected = {}
    for name in arguments.commands:
        folder, began = fresh(name, root), time.monotonic()
        outcome, seconds = start(COMMANDS[name], folder)(), time.monotonic() - began
        assert outcome[0] == 0, outcome
        expected[name] = essence(outcome[1], folder)
        folder.rename(root / name)
        for fault in (damage, read_only, rivals, full_disk, kills):
            fault(name, COMMANDS[name], seconds)

print(f"{tally.pop(('kills', 'made'), 0)} kills.\n")
print_row("Fault", "Right result", "Clear refusal", "Wrong, or a traceback", header=True)
for fault in dict.fromkeys(fault for fault, _ in tally):
    print_row(fault, *(tally[fault, verdict] for verdict in ("right", "refused", "wrong")))
sys.exit(any(verdict == "wrong" and count for (_, verdict), count in tally.items()))
