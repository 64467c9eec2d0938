"""A graph on disk, and one with wide keys, against the same graph in memory."""

import json
import pickle

import numpy as np
import psutil
import pytest
from graphs import family_facts, random_graph, triples, write_facts
from hypothesis import given, settings
from hypothesis import strategies as st

from subspan.kg.graph import facts as packing
from subspan.kg.graph import names as naming
from subspan.kg.graph import types
from subspan.kg.graph.adjacency import adjacency_of
from subspan.kg.graph.facts import Facts
from subspan.kg.graph.graph import SPLITS, Graph
from subspan.kg.graph.names import NameFile, Names
from subspan.kg.graph.split import hold_out
from subspan.kg.io.numbering import Spill
from subspan.kg.io.read import read_graph
from subspan.kg.ranking.metrics import baseline_ranks, categories
from subspan.runs import arrays, scratch
from subspan.runs.storage import load_state, save_state
from subspan.runtime.errors import DamagedFile


@pytest.fixture
def small_blocks(monkeypatch):
    def shrink():
        monkeypatch.setattr(arrays, "BLOCK", 7)
        monkeypatch.setattr(arrays.blocks, "__defaults__", (7,))
        monkeypatch.setattr(arrays, "_RUN", 20)
        monkeypatch.setattr(arrays, "_MARKS", 4)
        monkeypatch.setattr(arrays, "_WINDOW", 9)
        monkeypatch.setattr(types, "_AT_ONCE", 5)
        monkeypatch.setattr(naming, "_BLOCK", 3)

    return shrink


@settings(max_examples=40)
@given(st.lists(st.lists(st.integers(-5, 60), max_size=30), min_size=1, max_size=12))
def test_the_external_sort_is_a_sorted_set(parts):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "_RUN", 16)
        patch.setattr(arrays, "_MARKS", 4)
        merged = arrays.merged((np.array(part, np.int64) for part in parts), on_disk=True)
    assert merged.tolist() == sorted({key for part in parts for key in part})
    assert np.load(arrays.stored(merged)).tolist() == merged.tolist()
    assert isinstance(arrays.stored(merged[1:]), np.ndarray)  # a part must not pass for the file


def test_scattered_lookups_leave_little_of_a_file_in_memory(monkeypatch):
    monkeypatch.setattr(arrays, "_WINDOW", 2**21)
    ordered = arrays.joined([2 * np.arange(2**24)], on_disk=True)
    wanted = np.random.default_rng(0).integers(-9, 2**25 + 9, 2**16)
    held = []
    release = arrays.release
    monkeypatch.setattr(arrays, "release", lambda: (held.append(psutil.Process().memory_info().rss), release()))
    before = psutil.Process().memory_info().rss
    places, is_there = packing.locate(wanted, ordered)
    assert max(held) - before < 0.75 * ordered.nbytes
    assert (places == ((wanted + 1) // 2).clip(0, 2**24)).all()
    assert (is_there == ((wanted % 2 == 0) & (wanted >= 0) & (wanted < 2**25))).all()


def everything_of(graph):
    held = hold_out(graph.train, 3)
    return {
        "names": list(graph.entities),
        "facts": [triples(facts) for facts in (graph.train, graph.directed_train, graph.known, *held)],
        "types": [graph.types.members, graph.is_trained, graph.has_loops, categories(graph)],
        "affinity": [part for relation in range(6) for part in graph.affinity(relation)],
        "answers": graph.known.answers(np.arange(23), 4),
        "baseline": baseline_ranks(graph, graph.test.with_inverses()),
        "adjacency": list(adjacency_of(graph.directed_train)),
    }


@pytest.mark.parametrize("is_wide", [False, True])
def test_nothing_depends_on_where_a_graph_is_or_on_its_keys(is_wide, small_blocks, monkeypatch, tmp_path):
    expected = everything_of(random_graph())
    small_blocks()
    if is_wide:
        monkeypatch.setattr(packing, "_NARROW", 100)
    in_memory = random_graph()
    graph = in_memory.on_disk()
    save_state(tmp_path / "graph", graph.to_state(), "numpy")
    stored = Graph.from_state(load_state(tmp_path / "graph", "numpy"))
    for each in (in_memory, graph, stored, pickle.loads(pickle.dumps(graph)), stored.in_memory()):
        assert each.train.is_wide == is_wide
        assert each.fingerprint() == in_memory.fingerprint()
        np.testing.assert_equal(everything_of(each), expected)
    assert stored.known.is_on_disk and stored.entities.is_on_disk


@pytest.mark.parametrize("dtype", [bool, "uint8", "int32", "int64", "float32", "complex128"])
@pytest.mark.parametrize("shape", [(0,), (7,), (3, 5)])
def test_numpys_files_are_mapped_without_pythons_parser_which_threads_can_crash(dtype, shape, tmp_path, monkeypatch):
    array = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    np.save(path := tmp_path / "array.npy", array)
    monkeypatch.delattr("ast.literal_eval")
    np.testing.assert_array_equal(arrays.mapped(path), array, strict=True)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(DamagedFile):
        arrays.mapped(path)


def test_freebase_fits():
    entities, relations = 86_054_151, 14_824
    packing.require_fit(entities, relations)
    rows = [(entities - 1, relations - 1, entities - 2), (entities - 1, relations - 1, entities - 1), (5, 0, 7)]
    facts = Facts.of(*np.array(rows).T, entities, relations).index().directed
    assert sorted(triples(facts)) == sorted(rows + [(t, r + relations, h) for h, r, t in rows])
    assert facts.answers(np.array([entities - 1]), relations - 1)[1].tolist() == [entities - 2, entities - 1]


@settings(max_examples=30)
@given(st.lists(st.text(max_size=5), unique=True, max_size=8))
def test_names_on_disk_are_the_same_names(names):
    stored = Names("entity", NameFile.write(names))
    assert stored.to_array().tobytes().decode() == json.dumps(names)
    assert list(stored) == [stored[i] for i in range(len(names))] == names
    assert stored.ids(names).tolist() == list(range(len(names)))


def test_spilled_rows_give_the_graph_that_memory_does(tmp_path, monkeypatch):
    from subspan.kg.io.triples import Reader

    whole = Reader.facts
    monkeypatch.setattr(Reader, "facts", lambda self: (b for block in whole(self) for b in block.iter_slices(50)))
    facts = [*family_facts(), ("cafe\u0301", "knows", "a1"), ("café", "knows", "a2"), *family_facts()[:9]]
    path = write_facts(tmp_path / "facts.tsv", facts)
    options = {"false": [("a1", "knows", "a1")]}
    with scratch.inside(tmp_path / "run"):
        spilled = read_graph(path, options, Spill(60))
        assert spilled.train.is_on_disk and spilled.entities.is_on_disk
        assert spilled.fingerprint() == read_graph(path, options).fingerprint()
        assert sum(len(getattr(spilled, split)) for split in SPLITS) == len(set(family_facts())) + 2
    assert not (tmp_path / "run").exists()


def test_scratch_that_a_kill_left_is_removed_and_a_live_one_is_not(tmp_path):
    left, theirs = tmp_path / scratch.NAME / ("a" * 32), tmp_path / scratch.NAME / "notes"
    left.mkdir(parents=True)
    theirs.mkdir()
    with scratch.inside(tmp_path):
        first = scratch.folder()
        with scratch.inside(tmp_path):
            assert scratch.folder() != first
        assert first.exists() and not left.exists()
    assert list(tmp_path.glob("*/*")) == [theirs]
