"""Each export, read without subspan and scored by its own recipe, gives subspan's scores."""

import json

import numpy as np
import polars as pl
import pytest
from graphs import VARIANTS

from subspan import InputError, kg

NAMES = ["NA", "nan", "null", "007", "7", "=1+1", '"São", Paulo']
FACTS = [(a, r, b) for r, a, b in zip(["-r", "@s"] * 3, NAMES, NAMES[1:], strict=False)]
MODELS = {
    **VARIANTS,
    **{f"{name}-classic": {**VARIANTS[name], "normalize": True, "inverses": "tied"} for name in ("transe", "transh")},
    "transd-narrow": {"model": "transd", "relation_dim": 3, "normalize": True},
    "rotate-tied": {"model": "rotate", "inverses": "tied"},
}


def random_run(folder, model):
    kg.train(FACTS, folder, epochs=0, settings={"task": {**model, "dim": 6}})
    run = kg.load(folder)
    for table in run.predictor.vectors.weights().values():
        table[:] = np.random.default_rng(table.size).normal(size=table.shape)
    return run


def read_back(path):
    """Return the recipe, the names of entities and relations, and the tables."""
    if path.suffix in (".npz", ".json"):
        parts = dict(np.load(path)) if path.suffix == ".npz" else json.loads(path.read_text())
        recipe = parts.pop("recipe")
        recipe = recipe if isinstance(recipe, dict) else json.loads(str(recipe))
        return recipe, list(parts.pop("entities")), list(parts.pop("relations")), parts
    recipe, names, tables = json.loads(path.with_suffix(".recipe.json").read_text()), {}, {}
    for name in recipe["files"].keys() - {"recipe"}:
        file = path.with_name(recipe["files"][name])
        if path.suffix == ".parquet":
            rows = pl.read_parquet(file).rows()
        else:
            rows = [(cells[0], cells[1:]) for cells in (line.split("\t") for line in file.read_text().splitlines()[1:])]
        names[name], tables[name] = zip(*rows, strict=True)
    return recipe, names["ent_embeddings"], names["rel_embeddings"], tables


def by_recipe(recipe, tables, h, r, t):
    scope = {"np": np, "h": h, "r": r, "t": t, **{name: np.array(rows, float) for name, rows in tables.items()}}
    scope["point"] = eval(f"lambda e: ({recipe['point']})", scope)
    scope["query"] = eval(recipe["query"], scope)
    return eval(recipe["score"], scope)


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_the_recipe_gives_the_scores(model, tmp_path):
    run = random_run(tmp_path / "run", model)
    heads = kg.predict(run, relation="@s", tail="007", top=0, any_type=True, keep_known=True)
    for kind in ("parquet", "tsv", "npz", "json"):
        stated = kg.export(run, tmp_path / f"vectors.{kind}")
        recipe, entities, relations, tables = read_back(tmp_path / f"vectors.{kind}")
        assert (recipe, sorted(entities)) == (stated, sorted(NAMES))
        found = [
            by_recipe(recipe, tables, entities.index(h), relations.index(r), entities.index(t)) for h, r, t in FACTS
        ]
        assert found == pytest.approx(kg.score(run, FACTS)["score"].to_list(), rel=1e-4, abs=1e-4)
        inverse = {name: tables.get(f"inverse_{name}", rows) for name, rows in tables.items()}
        query = entities.index("007"), relations.index("@s")
        found = [by_recipe(recipe, inverse, *query, entities.index(h)) for h in heads["head"]]
        assert found == pytest.approx(heads["score"].to_list(), rel=1e-4, abs=1e-4)


@pytest.mark.parametrize(
    ("model", "similarity"),
    [
        ("transe", lambda a, b: -abs(a - b).sum()),
        ("transd", lambda a, b: -abs(a - b).sum()),
        ("transe-l2", lambda a, b: -np.linalg.norm(a - b)),
        ("complex", lambda a, b: a @ b / np.linalg.norm(a) / np.linalg.norm(b)),
        ("rotate", lambda a, b: -abs((a - b).view(np.complex64)).sum()),
    ],
)
def test_nearest_entities(model, similarity, tmp_path):
    run = random_run(tmp_path / "run", VARIANTS[model])
    kg.export(run, tmp_path / "v.npz")
    _, names, _, tables = read_back(tmp_path / "v.npz")
    vectors = dict(zip(names, tables["ent_embeddings"], strict=True))
    expected = sorted(((similarity(vectors["7"], v), name) for name, v in vectors.items() if name != "7"), reverse=True)
    assert kg.nearest(run, "7", top=3).rows() == [(name, pytest.approx(value, 1e-5)) for value, name in expected[:3]]


def test_the_command_and_its_refusals(cli, tmp_path):
    kg.train([("a\tb", "r", "c")], tmp_path / "run", epochs=0)
    recipe = cli(
        "kg", "export", tmp_path / "run", "--format", "parquet", "--out", tmp_path / "new" / "v", "--json"
    ).json
    assert {path.name for path in (tmp_path / "new").iterdir()} == set(recipe["files"].values())
    for out, message in [("v.tsv", "TSV cannot hold"), ("run/run.json", "is an input"), ("v", "Cannot tell a format")]:
        with pytest.raises(InputError, match=message):
            kg.export(tmp_path / "run", tmp_path / out)
