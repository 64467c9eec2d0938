"""Several workers, against one and against a naive simulation. Tests share a launch, since each costs seconds."""

import copy
import importlib
import json
import os
import signal
import subprocess
import time
from unittest.mock import patch

import numpy as np
import psutil
import pytest
import torch
from graphs import learnable_facts
from runs import EXAMPLES, records
from torch import nn
from torch.distributed import ProcessGroup

import subspan
from subspan import InputError, RunError, kg
from subspan.cluster.distributed import DistributedGroup
from subspan.cluster.divide import sync_map
from subspan.cluster.launch import Placement, launch
from subspan.runs.storage import digest
from subspan.runtime.errors import WorkerLost


def on_workers(work, workers=2, **placement):
    """Calls of subspan within `work` join its workers."""
    return launch(lambda group, _: work(group), Placement(workers=workers, threads=1, **placement))


@pytest.mark.slow
def test_three_workers_train_as_a_naive_simulation_does_and_decide_together(tmp_path):
    def check(group):
        torch.manual_seed(0)
        model, loss = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1)), nn.MSELoss()
        batches = tuple((x, x[:, :1]) for x in torch.randn(11, 8, 3))
        twins = [copy.deepcopy(model) for _ in range(3)]
        optimizers = [torch.optim.SGD(twin.parameters(), 0.05, 0.9) for twin in twins]
        for some in [batches[:6], batches[6:]] * 2:
            for rank, (twin, optimizer) in enumerate(zip(twins, optimizers, strict=True)):
                for x, y in some[rank::3]:
                    optimizer.zero_grad()
                    loss(twin(x), y).backward()
                    optimizer.step()
            states = [twin.state_dict() for twin in twins]
            mean = {k: sum(s[k] for s in states) / 3 if v.ndim else v.clone() for k, v in states[0].items()}
            for twin in twins:
                twin.load_state_dict(mean)

        def fit(model, data=batches, out=None, loss=loss, **settings):
            data = torch.utils.data.DataLoader(list(data), None)
            chosen = {"optimizer": {"name": "momentum", "lr": 0.05}, "outer.every": 2, "train.epochs": 2} | settings
            return subspan.fit(model, loss, data, test=data, out=out and tmp_path / out, settings=chosen)

        if group.rank:  # the first worker's start is the one that counts
            model[0].reset_parameters()
        result = fit(model, out="plain")
        torch.testing.assert_close(model.state_dict(), mean)
        assert result.test == pytest.approx(subspan.Stepper(model, loss).evaluate(batches))
        assert fit(twins[0], out="plain").status == "already_finished"
        assert len(set(group.gather(digest(twins[0].state_dict())))) == 1

        def spoilt(output, target):
            return loss(output, target) * (float("nan") if group.rank == 2 else 1)

        with pytest.raises(RunError, match=r"diverged at step 0: the loss became nan"):
            fit(model, loss=spoilt)
        with pytest.raises(InputError, match=r"optimizer.lr is 0.05 for worker 0 and 0.1 for worker 1"):
            fit(model, **{"optimizer.lr": 0.1 if group.rank == 1 else 0.05})
        with pytest.raises(InputError, match=r"disagree: data.train is '11 batches"):
            fit(model, batches[: 11 - group.rank // 2])
        with pytest.raises(InputError, match="holds a different run"):
            fit(model, out="plain", **{"outer.every": 3})

        def rising(model, batch, calls=iter(range(999))):  # noqa: B008
            return model(batch[0]).sum() * 0 + next(calls) * (group.rank == 1)

        assert fit(model, loss=rising, **{"stop.rises": 2}).reason == "rising_loss"

        optimizer = subspan.Boosted(torch.optim.SGD(model.parameters(), 0.1), model, loss, batches[0], every=2)
        for x, y in batches[group.rank :: 3][:2]:
            optimizer.zero_grad()
            loss(model(x), y).backward()
            optimizer.step()
        assert list(optimizer.last_round["alpha"]) == ["worker 0", "worker 1", "worker 2"]
        assert len(set(group.gather(digest(model.state_dict())))) == 1

    on_workers(check, workers=3)


@pytest.mark.slow
def test_pieces_go_to_the_worker_that_is_free_and_come_back_whole(tmp_path):
    def arrays_of(piece):
        table = np.arange(6 * piece).reshape(piece, 6)
        return [table % 3 == 0, table.astype(np.float16).T, table[:0], np.array(piece / 7)]

    def check(group):
        def work(piece):
            (tmp_path / str(piece)).touch(exist_ok=False)
            while group.rank == 1 and len(list(tmp_path.iterdir())) < 20:  # it is held up until all are taken
                time.sleep(0.01)
            return {"by": group.rank, "arrays": arrays_of(piece)}

        found = list(sync_map(work, range(20), group))
        for piece, result in enumerate(found):
            for array, expected in zip(result["arrays"], arrays_of(piece), strict=True):
                np.testing.assert_array_equal(array, expected, strict=True)
        # After torchrun's restart, a new group finds the counters of an earlier one in its store.
        store = group._control.get_group_store()
        for _ in range(2):
            with (
                DistributedGroup(60, torch.device("cpu")) as again,
                patch.object(ProcessGroup, "get_group_store", lambda _: store),
            ):
                assert list(sync_map(int, range(9), again)) == list(range(9))
        assert [array.shape for array in sync_map(np.zeros, [0] * 5, group, at_once=1)] == [(0,)] * 5
        return [result["by"] for result in found]

    assert on_workers(check, timeout=60).count(1) <= 1


def test_no_worker_is_left_if_another_cannot_start(monkeypatch):
    popen, started = subprocess.Popen, []

    def start_only_one(*arguments, **options):
        if started:
            raise OSError("Too many open files")
        started.append(popen(*arguments, **options))
        return started[0]

    monkeypatch.setattr(subprocess, "Popen", start_only_one)
    with pytest.raises(OSError, match="Too many"):
        on_workers(print, workers=3)
    assert started[0].poll() is not None


def test_workers_that_were_started_ahead_end_when_reading_fails(tmp_path):
    before = set(psutil.Process().children())
    with pytest.raises(InputError, match="absent"):
        kg.complete(tmp_path / "absent.tsv", workers=3)
    assert set(psutil.Process().children()) <= before


@pytest.mark.slow
def test_graphs_on_two_workers(tmp_path):
    world, new = EXAMPLES / "world.tsv", [(f"Land {i}", r, "Spain") for i in range(300) for r in ("borders", "near")]
    alone = kg.train(world, tmp_path / "one", epochs=20)
    report = kg.evaluate(tmp_path / "one", ontology=[("Europe", "Asia")])
    updated = kg.update(tmp_path / "one", new, out=tmp_path / "newer")

    def check(group):
        shared = kg.evaluate(tmp_path / "one", ontology=[("Europe", "Asia")])
        assert json.dumps(shared | {"rank_seconds": 0}) == json.dumps(report | {"rank_seconds": 0})
        assert kg.train(world, tmp_path / "two", epochs=20).test["mrr"] > 0.9 * alone.test["mrr"]
        result = kg.update(tmp_path / "one", new, retract=[("Spain", "borders", "Portugal")], out=tmp_path / "u")
        assert result.after["new"]["mrr"] > 0.8 * updated.after["new"]["mrr"]

        settings = {"outer": {"rule": "subspace", "every": 2, "batch_size": 64}, "task.dim": 8}
        arguments = {"data": learnable_facts(), "settings": settings, "epochs": 3}

        def interrupt(epoch):  # one worker's signal stops both, at the end of a round
            if epoch.number == 1 and group.rank == 1:
                signal.raise_signal(signal.SIGTERM)

        for name in ("broken", "fewer"):
            with pytest.raises(SystemExit):
                kg.train(out=tmp_path / name, on_epoch=interrupt, **arguments)
        resumed, whole = (kg.train(out=tmp_path / name, **arguments) for name in ("broken", "whole"))
        assert resumed.weights_sha256 == whole.weights_sha256
        kg.train(out=tmp_path / "more", **arguments)

        sparse = {"task.negatives": 2, "task.chunk": 8, "train.batch_size": 8, "outer.every": 1, "train.budget": 0.2}
        kg.train(world, tmp_path / "sparse", settings=sparse)
        return arguments

    settings = {"outer": {"rule": "subspace", "every": 2, "batch_size": 64}, "task.dim": 8}
    kg.train(learnable_facts(), tmp_path / "more", settings=settings, epochs=1)
    kg.train(out=tmp_path / "fewer", **on_workers(check))
    for name, counts in (("fewer", [2, 1]), ("more", [1, 2])):
        rounds = records(tmp_path / name, "outer")
        assert [len(rounds[i]["worker_losses"]) for i in (0, -1)] == counts
        assert rounds[-1]["step"] == records(tmp_path / "whole", "outer")[-1]["step"]
    table = torch.from_numpy(kg.load(tmp_path / "sparse").predictor.vectors.store.table)
    assert max(line["bytes"] for line in records(tmp_path / "sparse", "outer")) < table.nbytes / 10


def test_adaptive_merging_sums_unrelated_moves_and_averages_like_ones():
    def merged(group):
        model = nn.Embedding.from_pretrained(torch.zeros(4, 2), freeze=False)
        optimizer = torch.optim.SGD(model.parameters(), 1)
        optimizer = subspan.Boosted(
            optimizer, model, nn.MSELoss(), torch.ones(1), every=1, rule="average", merge="adaptive"
        )
        moves = [[[2, 0], [2, 0], [2, 0], [0, 0]], [[2, 0], [0, 2], [0, 0], [0, 0]]]
        model.weight.grad = -torch.tensor(moves[group.rank]).float()
        optimizer.step()
        listening = [c.laddr.ip for c in psutil.Process().net_connections() if c.status == "LISTEN"]
        return model.weight.detach(), {ip for own in group.gather(listening) for ip in own}

    weights, addresses = on_workers(merged)
    torch.testing.assert_close(weights, torch.tensor([[2.0, 0], [2, 2], [2, 0], [0, 0]]))
    assert addresses == {"127.0.0.1"}


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs these signals")
@pytest.mark.parametrize(
    ("fate", "timeout", "cause"), [("SIGKILL", 300, "has ended"), ("SIGSTOP", 5, "train.timeout, 5 s")]
)
def test_a_lost_worker_is_an_error_and_never_a_hang(fate, timeout, cause, tmp_path):
    # A process's first optimizer imports this, which takes seconds. As a default it is loaded before the workers meet.
    slow_import = importlib.import_module("torch._dynamo")

    def vanish(epoch, parent=os.getpid(), _=slow_import):  # noqa: B008
        if epoch.number == 2 and os.getpid() != parent:
            os.kill(os.getpid(), signal.Signals[fate])

    settings = {"train.timeout": timeout, "train.checkpoint_every": 0, "task.hidden": [4], "outer.every": 1000}
    arguments = {"config": EXAMPLES / "regression.toml", "out": tmp_path, "epochs": 3, "settings": settings}
    with pytest.raises(WorkerLost, match=cause):
        subspan.train(**arguments, workers=2, on_epoch=vanish)
    assert not [child for child in psutil.Process().children() if "serve" in " ".join(child.cmdline())]
    assert subspan.train(**arguments).epochs == 3
    assert [len(line["worker_losses"]) for line in records(tmp_path, "outer")] == [2, 2]
