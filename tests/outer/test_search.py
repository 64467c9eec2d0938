"""The subspace search, against closed forms and explicit matrices."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional

from subspan import InputError
from subspan.cluster.group import Group
from subspan.engine.settings import TrainSettings
from subspan.outer.objective import Basis, Objective, Probe
from subspan.outer.region import Region, as_rows
from subspan.outer.rounds import Rounds
from subspan.outer.settings import OuterSettings
from subspan.tasks.problem import Problem, ProblemTask

SOLVERS = ["lbfgs", "cg", "natural_gradient", "gauss_newton"]
flat = nn.utils.parameters_to_vector


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def nudge(model, size=0.1):
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += size * torch.randn_like(parameter)


def sample(model, x, y):
    return [lambda: Probe(functional.mse_loss(output := model(x), y), len(x), [output])]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("per_tensor", [False, True])
def test_each_solver_finds_the_optimum_of_a_quadratic_in_the_subspace(solver, per_tensor):
    model, x = nn.Linear(12, 9).double(), torch.randn(200, 12).double() * torch.linspace(0.3, 3, 12)
    y = torch.randn(200, 9).double()
    settings = {"rule": "subspace", "history": 3, "solver": solver, "per_tensor": per_tensor, "evaluations": 300}
    rounds, steps = Rounds(model, OuterSettings(**settings, damping=0), Group()), []
    rounds.begin()
    for _ in range(5):
        start = flat(model.parameters()).detach()
        nudge(model)
        moved = flat(model.parameters()).detach()
        columns = torch.stack([moved - start, *steps[::-1][:3]], 1)
        if per_tensor:
            columns = torch.block_diag(columns[:108], columns[108:])

        def predict(vector):
            return (x @ vector[:108].view(9, 12).T + vector[108:]).flatten()

        images = torch.stack([predict(column) for column in columns.T], 1)
        alpha = torch.linalg.lstsq(images, y.flatten() - predict(moved)).solution
        record = rounds.end(lambda *_: (sample(model, x, y),) * 2)
        torch.testing.assert_close(flat(model.parameters()).detach(), moved + columns @ alpha, rtol=0, atol=1e-6)
        logged = torch.tensor(list(record["alpha"].values())).double().T.flatten()
        torch.testing.assert_close(logged, alpha, rtol=1e-3, atol=1e-5)
        steps.append(flat(model.parameters()).detach() - start)


def test_the_curvature_is_the_fisher_matrix_of_a_classifier():
    model = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3)).double()
    x, y, parameters = torch.randn(30, 4).double(), torch.randint(3, (30,)), dict(model.named_parameters())
    origin, directions = flat(model.parameters()).detach(), torch.randn(4, 43).double() / 10
    basis, point = Basis(directions, [slice(None)]), torch.randn(4).double()

    def log_odds(at):
        parts = (origin + basis.expand(at)).split([p.numel() for p in parameters.values()])
        weights = {name: part.view_as(p) for (name, p), part in zip(parameters.items(), parts, strict=True)}
        return torch.func.functional_call(model, weights, x).log_softmax(1)

    scores = torch.autograd.functional.jacobian(log_odds, point)  # [example, class, coordinate]
    fisher = torch.einsum("nc,nci,ncj->ij", log_odds(point).exp(), scores, scores) / len(x)
    region = Region({name: as_rows(p) for name, p in parameters.items()}, Group())
    task = ProblemTask(Problem(model, nn.CrossEntropyLoss(), (x.repeat(2, 1), y.repeat(2))), TrainSettings(), Group())
    halves = [*task.samples(0, 30)[0], *task.samples(0, 30)[1]]  # together they are all the data
    objective = Objective(parameters, region, origin, basis, Group())
    found = torch.stack([objective.curvature(halves, point, unit) for unit in torch.eye(4).double()])
    torch.testing.assert_close(found, fisher, rtol=1e-6, atol=1e-9)


def test_a_correction_that_fails_on_the_second_batch_is_dropped():
    model, x = nn.Linear(3, 1), torch.randn(20, 3)
    rounds = Rounds(model, OuterSettings(rule="subspace"), Group())
    rounds.begin()
    nudge(model)
    moved, fitted = flat(model.parameters()).detach(), model(x).detach()
    record = rounds.end(lambda *_: (sample(model, x, fitted + 1), sample(model, x, fitted)))
    assert record["search_loss"][1] < record["search_loss"][0]
    assert not record["accepted"]
    torch.testing.assert_close(flat(model.parameters()).detach(), moved)


def test_momentum_and_anchors_are_the_directions_that_they_claim():
    model, x, y = nn.Linear(20, 1, bias=False).double(), torch.randn(50, 20).double(), torch.randn(50, 1).double()
    settings = OuterSettings(rule="subspace", history=0, momentum=0.5, anchors=(3,), evaluations=100)
    rounds, points, velocity = Rounds(model, settings, Group()), [], 0
    rounds.begin()
    for number in range(8):
        points.append(start := model.weight.detach()[0].clone())
        nudge(model)
        moved = model.weight.detach()[0].clone()
        earlier = [velocity, start - points[(number - 1) // 3 * 3]] if number else []
        columns = torch.stack([moved - start, *earlier], 1)
        alpha = torch.linalg.lstsq(x @ columns, y[:, 0] - x @ moved, driver="gelsd").solution
        rounds.end(lambda *_: (sample(model, x, y),) * 2)
        torch.testing.assert_close(model.weight.detach()[0], moved + columns @ alpha, rtol=0, atol=1e-6)
        velocity = 0.5 * velocity + model.weight.detach()[0] - start


def test_nesterov_is_torchs_on_the_negated_move():
    model, twin = nn.Linear(3, 2), nn.Linear(3, 2)
    twin.load_state_dict(model.state_dict())
    rounds = Rounds(model, OuterSettings(rule="nesterov"), Group())
    outer = torch.optim.SGD(twin.parameters(), 0.7, 0.9, nesterov=True)
    rounds.begin()
    for _ in range(4):
        nudge(model)
        for moved, shared in zip(model.parameters(), twin.parameters(), strict=True):
            shared.grad = (shared - moved).detach()
        outer.step()
        rounds.end(None)
        torch.testing.assert_close(model.state_dict(), twin.state_dict())


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_search_changes_neither_statistics_nor_untouched_rows_and_keeps_to_its_evaluations(solver):
    model = nn.Sequential(nn.Embedding(50, 4, sparse=True), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 1))
    task = ProblemTask(Problem(model, nn.MSELoss(), (torch.arange(50), torch.randn(50, 1))), TrainSettings(), Group())
    rounds, calls = Rounds(model, OuterSettings(rule="subspace", solver=solver, evaluations=5), Group()), []
    model.register_forward_hook(lambda *_: calls.append(torch.is_grad_enabled()))
    rounds.begin()
    for rows in (slice(0, 10), slice(5, 15)):
        with torch.no_grad():
            model[0].weight[rows] += torch.randn(10, 4)
        before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        calls.clear()
        record = rounds.end(task.samples)
        assert record["search_loss"][1] < record["search_loss"][0]
        assert sum(calls) <= 5
        before["0.weight"][rows] = model[0].weight.detach()[rows]
        torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
        assert model.training
    assert [step["0.weight"][0].tolist() for step in rounds.state_dict()["rule"]["history"]] == [
        list(range(5, 15)),
        list(range(10)),
    ]


def test_natural_gradient_needs_the_models_output():
    model = nn.Linear(2, 1)
    task = ProblemTask(Problem(model, lambda m, x: m.weight.square().sum(), torch.ones(4)), TrainSettings(), Group())
    rounds = Rounds(model, OuterSettings(rule="subspace", solver="natural_gradient"), Group())
    rounds.begin()
    nudge(model)
    with pytest.raises(InputError, match="calls model"):
        rounds.end(task.samples)


def test_the_search_corrects_nesterovs_step_along_the_ways_from_moving_averages():
    model, x = nn.Linear(12, 1).double(), torch.randn(200, 12).double()
    y = torch.randn(200, 1).double()
    settings = {"base": "nesterov", "lr": 0.8, "momentum": 0.5, "history": 0, "averages": [1, 3], "damping": 0}
    rounds = Rounds(model, OuterSettings(rule="subspace", solver="gauss_newton", **settings), Group())
    rounds.begin()
    start, inputs = flat(model.parameters()).detach(), functional.pad(x, (0, 1), value=1)
    velocity, averages = 0 * start, [start, start]
    for _ in range(6):
        nudge(model)
        move = flat(model.parameters()).detach() - start
        velocity = 0.5 * velocity + move
        moved = start + 0.8 * (move + 0.5 * velocity)
        columns = torch.stack([move, velocity, *(start - average for average in averages)], 1)
        alpha = torch.linalg.lstsq(inputs @ columns, y.flatten() - inputs @ moved, 1e-8, driver="gelsd").solution
        rounds.end(lambda *_: (sample(model, x, y),) * 2)
        start = flat(model.parameters()).detach()
        torch.testing.assert_close(start, moved + columns @ alpha, rtol=0, atol=1e-5)
        velocity += 2 * (1 - 0.5) / 0.8 * (start - moved)
        averages = [average + (start - average) / (r + 1) for average, r in zip(averages, (1, 3), strict=True)]


@pytest.mark.parametrize(("is_misled", "expected"), [(False, [3, 6, 9, 12, 15, 18, 21]), (True, [3, 9, 21])])
def test_searches_keep_to_their_share_of_the_work_and_back_off_when_refused(is_misled, expected):
    model, x = nn.Linear(3, 1), torch.randn(50, 3)
    settings = {"base": "nesterov", "history": 0, "solver": "gauss_newton", "share": 0.2, "batch_size": 150}
    rounds = Rounds(model, OuterSettings(rule="subspace", **settings), Group())
    rounds.begin()

    def samples(*_):
        searched = sample(model, x, 100 * x[:, :1])
        return searched, sample(model, x, -100 * x[:, :1]) if is_misled else searched

    # A search of two coefficients is 6 forward passes of 150, or 300 gradients: a fifth of 300 + 3 * 400.
    records = [nudge(model) or rounds.end(samples, 400) for _ in range(22)]
    assert [record["round"] for record in records if "accepted" in record] == expected


@pytest.mark.parametrize("kind", ["hidden layer", "masked logit", "no curvature"])
def test_gauss_newton_on_awkward_outputs_does_as_on_the_plain_ones(kind):
    x, classes = torch.randn(200, 4).double(), torch.randint(3, (200,))

    def search(is_awkward):
        def probe():
            hidden = model[:2](x)
            outputs = [model[2](hidden)]
            if is_awkward and kind == "hidden layer":
                outputs.append(hidden)
            if is_awkward and kind == "masked logit":
                outputs = [functional.pad(outputs[0], (0, 1), value=-torch.inf)]
            loss = functional.cross_entropy(outputs[0], classes)
            return Probe(loss, len(x), [loss] if kind == "no curvature" else outputs)

        torch.manual_seed(1)
        model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3)).double()
        solver = "lbfgs" if kind == "no curvature" and not is_awkward else "gauss_newton"
        rounds = Rounds(model, OuterSettings(rule="subspace", solver=solver, per_tensor=True), Group())
        rounds.begin()
        for _ in range(3):
            nudge(model)
            record = rounds.end(lambda *_: ([probe], [probe]))
        assert record["accepted"]
        return flat(model.parameters()).detach()

    torch.testing.assert_close(search(True), search(False))


def test_gauss_newton_shortens_a_step_that_overshoots():
    model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Tanh()).double()
    weight, x = nn.init.constant_(model[0].weight, 1.49), torch.ones(1, 1).double()
    rounds = Rounds(model, OuterSettings(rule="subspace", solver="gauss_newton", base="nesterov", damping=0), Group())
    rounds.begin()
    nn.init.constant_(weight, 1.49 + 0.01 / (0.7 * 1.9))  # Nesterov takes it to 1.5
    rounds.end(lambda *_: (sample(model, x, 0 * x),) * 2)
    newton = math.tanh(1.5) * math.cosh(1.5) ** 2  # 5.0, which would end further from 0 than it began
    assert weight.item() == pytest.approx(1.5 - newton / 3, abs=0.01)
