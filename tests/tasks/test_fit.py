import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from runs import records
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, TensorDataset

import subspan
from subspan import InputError, Stepper, Updater

X = torch.randn(70, 4, generator=torch.Generator().manual_seed(0))
Y = X @ torch.tensor([[1.0], [-2], [0], [0.5]])
SGD = {"name": "sgd", "lr": 0.1}


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.2), nn.Linear(8, 1))


class Jittered(Dataset):
    """Augments with all three global generators."""

    def __len__(self):
        return len(X)

    def __getitem__(self, i):
        return X[i] + 0.01 * (torch.randn(4) + random.random() + np.random.rand()), Y[i]


DATA = {
    "tensors": lambda: (X, Y),
    "arrays": lambda: (X.double().numpy(), Y.double().numpy()),
    "dict": lambda: {"input": X, "labels": Y},
    "tensor data set": lambda: TensorDataset(X, Y),
    "list of examples": lambda: list(zip(X, Y, strict=True)),
    "data set": Jittered,
    "loader": lambda: DataLoader(Jittered(), 10, shuffle=True),
    "loader with a generator": lambda: DataLoader(Jittered(), 10, shuffle=True, generator=torch.Generator()),
}


@pytest.mark.parametrize("form", DATA)
def test_every_form_of_data_finds_the_least_squares_weights(form):
    model = nn.Linear(4, 1)
    result = subspan.fit(model, nn.MSELoss(), DATA[form](), test=DATA[form](), optimizer=SGD, batch_size=10)
    torch.testing.assert_close(model.weight.data, torch.linalg.lstsq(X, Y).solution.T, atol=0.02, rtol=0)
    assert result.test["loss"] < 0.01


@pytest.mark.slow
@settings(max_examples=25)
@given(
    form=st.sampled_from(["tensors", "data set", "loader", "loader with a generator"]),
    optimizer=st.sampled_from(["nadam", "momentum", "rmsprop"]),
    schedule=st.sampled_from(["cosine", "plateau", "exponential"]),
    accumulate=st.integers(1, 4),
    every=st.sampled_from([0, 0, 1000]),
    stops=st.lists(st.integers(0, 30), min_size=1, max_size=4),
)
def test_an_interrupted_run_ends_bit_identical(tmp_path_factory, form, optimizer, schedule, accumulate, every, stops):
    def fit(out, stop=-1):
        calls = iter(range(10**6))

        def interrupt(progress):
            if next(calls) == stop:
                raise KeyboardInterrupt

        def halve(epoch):
            epoch.updater.lr /= 1 + (epoch.number == 2)

        chosen = {
            "gradient": {"accumulate": accumulate, "noise": 0.05},
            "schedule": {"name": schedule, "warmup": 3},
            "stop.patience": 2,
            "train": {"checkpoint_every": every, "trainable": {1: ["4"], 3: ["*"]}, "batch_size": 10, "epochs": 8},
        }
        hooks = {"on_progress": interrupt, "on_epoch": halve}
        rule = {"name": optimizer, "lr": 0.1}
        result = subspan.fit(
            network(),
            nn.MSELoss(),
            DATA[form](),
            valid=(X[:9], Y[:9]),
            out=out,
            optimizer=rule,
            settings=chosen,
            **hooks,
        )
        history = [{**record, "seconds": 0} for record in records(out, "epoch")]
        return replace(result, status="", train_seconds=0), history

    broken = tmp_path_factory.mktemp("broken")
    for stop in stops:
        try:
            fit(broken, stop)
        except KeyboardInterrupt:
            continue
    assert fit(broken) == fit(tmp_path_factory.mktemp("unbroken"))


def test_dict_batches_keep_lists_aligned_and_extra_outputs_become_metrics():
    def loss(model, batch):
        assert [f"row {i}" for i in batch["id"].tolist()] == batch["text"]
        return {"loss": model(batch["x"]).square().mean(), "mean_id": batch["id"].float().mean(), "rows": batch["x"]}

    data = {"text": [f"row {i}" for i in range(70)], "id": torch.arange(70), "x": X}
    result = subspan.fit(nn.Linear(4, 1), loss, data, valid=data, epochs=1, batch_size=32)
    assert result.valid.keys() == {"loss", "mean_id"}
    assert result.valid["mean_id"] == pytest.approx(34.5)  # weighted by the sizes of the batches


def test_an_epoch_shows_each_example_once_and_no_batch_has_only_one():
    seen = []

    def loss(model, ids):
        seen.extend([ids.tolist()] if model.training else [])
        return model.weight.sum()

    subspan.fit(nn.Linear(1, 1), loss, torch.arange(9), epochs=2, batch_size=4)
    assert [len(batch) for batch in seen] == [4, 5, 4, 5]
    assert sorted(seen[0] + seen[1]) == sorted(seen[2] + seen[3]) == list(range(9))
    assert seen[:2] != seen[2:]


@pytest.mark.parametrize(("batches", "epochs"), [(None, 1), (3, 3)])
def test_a_one_pass_iterator_is_read_once_to_its_end(batches, epochs, tmp_path):
    stream, valid = zip(X.split(10), Y.split(10), strict=True), iter([(X, Y)])
    chosen = {"train.batches": batches}
    result = subspan.fit(
        nn.Linear(4, 1), functional.mse_loss, stream, valid=valid, out=tmp_path, optimizer=SGD, settings=chosen
    )
    assert (result.reason, result.epochs, result.best_epoch) == ("data_ended", epochs, epochs)
    assert records(tmp_path, "epoch")[-1]["step"] == 7


def test_classes_get_an_accuracy_and_tied_weights_are_saved(tmp_path):
    def tied():
        model = nn.Sequential(nn.Embedding(5, 8), nn.Linear(8, 5))
        model[1].weight = model[0].weight
        return model

    data = torch.arange(5), torch.tensor([0, 1, 2, 3, 4])
    result = subspan.fit(
        model := tied(), nn.CrossEntropyLoss(), data, test=data, out=tmp_path, optimizer=SGD, epochs=60
    )
    assert result.test["accuracy"] == 1
    subspan.load_weights(tmp_path, other := tied())
    torch.testing.assert_close(other.state_dict(), model.state_dict())


def test_fit_leaves_frozen_layers_and_the_callers_generators_alone():
    model = network()
    model[1].eval()
    before = torch.get_rng_state(), random.getstate()
    subspan.fit(model, nn.MSELoss(), Jittered(), valid=Jittered(), epochs=2)
    assert (model[1].num_batches_tracked, model[1].training, model[3].training) == (0, False, True)
    assert torch.get_rng_state().equal(before[0])
    assert random.getstate() == before[1]


def test_other_data_or_another_model_is_not_resumed(tmp_path):
    subspan.fit(network(), nn.MSELoss(), (X, Y), out=tmp_path, epochs=1)
    with pytest.raises(InputError, match=r"data\.train was"):
        subspan.fit(network(), nn.MSELoss(), (X, Y + 1), out=tmp_path, epochs=1)
    with pytest.raises(InputError, match=r"data\.model was"):
        subspan.fit(nn.Linear(4, 1), nn.MSELoss(), (X, Y), out=tmp_path, epochs=1)


@pytest.mark.parametrize(
    ("loss", "data", "message"),
    [
        (nn.MSELoss(), (X, Y[:5]), r"lengths are \[70, 5\]"),
        (nn.MSELoss(), [X, Y], r"as a tuple \(x, y\)"),
        (nn.MSELoss(), X, "needs a target"),
        (nn.MSELoss(), (X[:0], Y[:0]), "no examples"),
        (nn.MSELoss(), iter([]), "no batches"),
        (nn.MSELoss(), "data.csv", "Cannot use a str"),
        (nn.MSELoss, (X, Y), r"such as nn.MSELoss\(\)"),
        (nn.MSELoss(reduction="none"), (X, Y), r"shape \[70, 1\]"),
        (lambda model, batch: torch.ones(()), (X, Y), "No trainable parameter has a gradient"),
    ],
)
def test_mistakes_are_named(loss, data, message):
    with pytest.raises(InputError, match=message):
        subspan.fit(network(), loss, data)


def test_a_step_without_update_changes_nothing_and_one_with_it_learns(capsys):
    def loss(model, batch):
        return {"loss": functional.mse_loss(output := model(batch["x"]), batch["y"]), "output": output}

    model, batch = network(), {"x": X, "y": Y, "names": ["a", "b"]}
    stepper, before = Stepper(model, loss, Updater(model, SGD), debug=True), network().state_dict()
    first = stepper.step(batch, update=False)
    assert first["output"].equal(network().eval()(X))
    assert model.training
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert capsys.readouterr().err.splitlines() == [
        "batch['x']: shape [70, 4], torch.float32, cpu",
        "batch['y']: shape [70, 1], torch.float32, cpu",
        "batch['names']: list of 2",
    ]
    assert not any(stepper.step(batch)["output"].requires_grad for _ in range(30))
    assert stepper.evaluate([batch])["loss"] < first["loss"] / 5


def test_a_shape_error_comes_with_the_shapes():
    with pytest.raises(RuntimeError, match=r"batch\[0\]: shape \[70, 3\]"):
        subspan.fit(network(), nn.MSELoss(), (X[:, :3], Y))


def test_a_loss_that_draws_from_python_and_numpy_resumes_exactly(tmp_path):
    def loss(model, batch):
        return (model(batch) - random.gauss(0, 1) - np.random.randn()).square().mean()

    def interrupt(progress):
        if progress.done == 7:
            raise KeyboardInterrupt

    def train(name, **arguments):
        torch.manual_seed(0)
        settings = {"train.checkpoint_every": 0, "train.batch_size": 2}
        return subspan.fit(nn.Linear(1, 1), loss, torch.ones(6, 1), out=tmp_path / name, settings=settings, **arguments)

    with pytest.raises(KeyboardInterrupt):
        train("broken", on_progress=interrupt)
    assert train("broken").weights_sha256 == train("unbroken").weights_sha256


@pytest.mark.parametrize(
    ("layer", "smoothing", "message"), [(nn.Tanh(), 0.0, "data.model was"), (nn.ReLU(), 0.5, "label_smoothing=0.5")]
)
def test_other_layers_or_another_loss_are_not_resumed(layer, smoothing, message, tmp_path):
    data = torch.ones(4, 2), torch.tensor([0, 1, 0, 1])
    subspan.fit(nn.Sequential(nn.Linear(2, 2), nn.ReLU()), nn.CrossEntropyLoss(), data, out=tmp_path)
    with pytest.raises(InputError, match=message):
        subspan.fit(
            nn.Sequential(nn.Linear(2, 2), layer), nn.CrossEntropyLoss(label_smoothing=smoothing), data, out=tmp_path
        )


def test_progress_shows_no_loss_before_there_is_one():
    reports = []
    data = torch.eye(4), torch.ones(4, 1)
    subspan.fit(nn.Linear(4, 1), nn.MSELoss(), data, epochs=2, on_progress=reports.append)
    assert reports[0].detail == ""
    assert reports[-1].detail.startswith("after epoch 1, loss ")
    assert not any("nan" in report.detail for report in reports)


@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": True},
        {"shuffle": True, "drop_last": True, "generator": torch.Generator()},
        {"sampler": torch.utils.data.SubsetRandomSampler(torch.arange(-5, 20))},
    ],
)
def test_a_loader_of_tensors_gives_the_batches_that_it_gives_row_by_row(options):
    class RowByRow(torch.utils.data.TensorDataset):
        pass

    def batches(kind):
        seen = []

        def loss(model, batch):
            seen.append([type(batch), *((part.dtype, part.tolist()) for part in batch)])
            return model(batch[0]).sum()

        dataset = kind(torch.arange(60.0).view(30, 2), torch.arange(30))
        subspan.fit(nn.Linear(2, 1), loss, torch.utils.data.DataLoader(dataset, 7, **options), epochs=2)
        return seen

    expected = batches(RowByRow)
    assert len(expected) > 8
    assert batches(torch.utils.data.TensorDataset) == expected
