"""Corrections are checked by running the script in SQLite, and by comparing the copy's bytes."""

import gzip
import shutil
import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path

import polars as pl
import pytest

from subspan import InputError, kg
from subspan.kg.io.database.reader import DatabaseReader

QUICK = {"model": "transe", "epochs": 1}
GENRE, LENGTH = "Track.GenreId", "Track.Milliseconds"
SUGGESTED = ["head", "relation", "tail", "probability", "reason"]
FOUND = ["head", "relation", "tail", "replacement_head", "replacement_tail", "replacement_probability"]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """Tracks 0 to 3 have no genre, and the others `1 + id % 3`. Playlist 1 has the tracks below 10."""
    folder = tmp_path_factory.mktemp("corrections")
    with closing(sqlite3.connect(folder / "music.db")) as db, db:
        db.executescript("""
            CREATE TABLE Genre (Id INTEGER PRIMARY KEY, Name TEXT);
            CREATE TABLE Playlist (Id INTEGER PRIMARY KEY, Name TEXT);
            CREATE TABLE Track (Id INTEGER PRIMARY KEY, GenreId REFERENCES Genre, Milliseconds INTEGER);
            CREATE TABLE Entry (List REFERENCES Playlist, Track REFERENCES Track, PRIMARY KEY (List, Track));
            INSERT INTO Genre VALUES (1, 'Rock'), (2, 'Jazz'), (3, 'Folk');
            INSERT INTO Playlist VALUES (1, 'Day'), (2, 'Night');
        """)
        tracks = [(i, 1 + i % 3 if i > 3 else None, 1000 + i if i else None) for i in range(60)]
        db.executemany("INSERT INTO Track VALUES (?, ?, ?)", tracks)
        db.executemany("INSERT INTO Entry VALUES (?, ?)", [(1 + (i >= 10), i) for i in range(60)])
    kg.train(folder / "music.db", folder / "run", **QUICK)
    return folder


@pytest.fixture
def model(prepared, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(prepared, tmp_path / "copy"))
    return kg.load("run")


def effect_of(script, first=""):
    """Run a script on a copy of the database, and return the cells that it sets and the entries that it toggles."""
    with closing(sqlite3.connect("music.db")) as source, closing(sqlite3.connect(":memory:")) as db:
        source.backup(db)
        db.executescript(first)

        def content():
            cells = {(i, c): v for i, *row in db.execute("SELECT * FROM Track") for c, v in zip("gm", row, strict=True)}
            return cells, set(db.execute("SELECT * FROM Entry"))

        cells, entries = content()
        db.executescript(Path(script).read_text())
        new_cells, new_entries = content()
    return {key: value for key, value in new_cells.items() if value != cells[key]}, entries ^ new_entries


def test_suggestions_fill_only_empty_cells_and_only_if_likely(model):
    model.decide(reject=[("Track:2", GENRE, "Genre:1")], accept=[("Track:3", GENRE, "Genre:2")])
    rows = [
        ("Track:0", GENRE, "Genre:1", 0.85, "second"),
        ("Track:0", GENRE, "Genre:2", 0.9, "best\nDELETE FROM Entry;"),
        ("Track:1", GENRE, "Genre:2", 0.79, "unlikely"),
        ("Track:2", GENRE, "Genre:1", 0.9, "rejected"),
        ("Track:3", GENRE, "Genre:1", 0.9, "another is accepted"),
        ("Track:4", GENRE, "Genre:1", 0.99, "filled"),
        ("Playlist:1", "Entry", "Track:20", 0.99, "no cell"),
    ]
    counts = model.write_corrections(pl.DataFrame(rows, SUGGESTED, orient="row"), "fixes.sql")
    assert (counts["written"], sum(counts["left_out"].values())) == (1, 6)
    assert effect_of("fixes.sql") == ({(0, "g"): 2}, set())
    assert effect_of("fixes.sql", "UPDATE Track SET GenreId = 3 WHERE Id = 0") == ({}, set())


def test_findings_repair_only_their_own_cell_and_only_if_likely(model):
    rows = [
        ("Track:4", GENRE, "Genre:2", "Track:4", "Genre:3", 0.7),
        ("Track:5", LENGTH, "1005", "Track:5", "7", 0.9),
        ("Track:6", GENRE, "Genre:1", "Track:6", "Genre:3", 0.69),
        ("Track:7", GENRE, "Genre:2", "Track:0", "Genre:2", 0.9),
        ("Track:8", GENRE, "Genre:3", None, None, None),
        ("Track:9", GENRE, "Genre:1", "Track:9", "Playlist:1", 0.9),
        ("Playlist:1", "Entry", "Track:1", "Playlist:1", "Track:20", 0.69),
    ]
    table = pl.DataFrame(rows, FOUND, orient="row").with_columns(probability=0.01)
    counts = kg.write_corrections("music.db", table, "fixes.sql")
    assert (counts["written"], sum(counts["left_out"].values())) == (2, 5)
    assert effect_of("fixes.sql") == ({(4, "g"): 3, (5, "m"): 7}, set())
    assert model.write_corrections(table.clear(), "fixes.sql") == {"written": 0, "left_out": {}}


def test_either_end_of_a_link_is_replaced_by_an_update(model):
    rows = [("Playlist:1", "Entry", "Track:1", "Playlist:1", "Track:20", 0.9)]
    rows.append(("Playlist:1", "Entry", "Track:3", "Playlist:2", "Track:3", 0.9))
    found = pl.DataFrame(rows, FOUND, orient="row").with_columns(probability=0.01)
    assert model.write_corrections(found, "fixes.sql")["written"] == 2
    assert Path("fixes.sql").read_text().count("\nUPDATE") == 2
    moved = model.decide(accept=[("Playlist:2", "Entry", "Track:3")], reject=[rows[1][:3]], group=True)
    assert model.write_corrections(moved, "moved.sql") == {"written": 1, "left_out": {}}
    assert Path("moved.sql").read_text().splitlines()[-3] == Path("fixes.sql").read_text().splitlines()[-3]


def test_accepted_decisions_are_written_also_after_updates_took_them_in(model, cli):
    model.decide(accept=[("Playlist:1", "Entry", "Track:30")], reject=[("Playlist:1", "Entry", "Track:3")], group=True)
    model.decide(
        accept=[
            ("Track:0", GENRE, "Genre:1"),  # a fill
            ("Track:4", GENRE, "Genre:3"),  # its old value is rejected
            ("Track:5", GENRE, "Genre:1"),  # its old value is not
            ("Track:6", GENRE, "Genre:1"),  # as it is
            ("Track:7", GENRE, "Genre:1"),
            ("Track:7", GENRE, "Genre:3"),
            ("Track:0", LENGTH, "5"),
            ("Track:1", LENGTH, "6"),
            ("Track:2", LENGTH, "1002"),
            ("Playlist:1", "Entry", "Track:20"),
        ],
        reject=[
            ("Track:4", GENRE, "Genre:2"),
            ("Track:8", GENRE, "Genre:3"),
            ("Track:1", GENRE, "Genre:3"),
            ("Track:3", LENGTH, "1003"),
            ("Playlist:1", "Entry", "Track:2"),
        ],
    )
    outcome = cli("kg", "decide", "run", "--out", "fixes.sql")
    assert "Wrote 7 correction(s) to fixes.sql." in outcome.out
    assert "3 row(s) that are rejected without a replacement" in outcome.out
    assert "2 row(s) for a cell that has two accepted values" in outcome.out
    cells = {(0, "g"): 1, (4, "g"): 3, (5, "g"): 1, (0, "m"): 5, (1, "m"): 6}
    assert effect_of("fixes.sql") == (cells, {(1, 20), (1, 30), (1, 3)})
    script = Path("fixes.sql").read_text()
    model.update(epochs=1).update([("Track:9", "likes", "Track:8")], out="later", epochs=1)
    assert cli("kg", "decide", "later", "--out", "fixes.sql").out == outcome.out
    assert Path("fixes.sql").read_text() == script


def test_a_command_reads_its_database_once(model, cli, monkeypatch):
    readers = []
    start = DatabaseReader.__init__
    monkeypatch.setattr(DatabaseReader, "__init__", lambda *given: readers.append(start(*given)))
    table = pl.DataFrame([("Track:0", GENRE, "Genre:2", 0.9, "")], SUGGESTED, orient="row")
    monkeypatch.setattr(kg, "complete", lambda data, **_: kg.fit(data, **QUICK) and table)
    outcome = cli("kg", "complete", "sqlite:///music.db", "--out", "fixes.sql", "--json")
    assert len(outcome.json) == len(readers) == 1
    assert effect_of("fixes.sql") == ({(0, "g"): 2}, set())


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("complete wide.csv --subject id --out fixes.sql", "--corrected writes"),
        ("complete wide.csv --corrected copy.csv", "--subject"),
        ("complete wide.csv --subject id --corrected wide.csv --force", "is an input"),
        ("complete wide.csv --subject id --corrected copy.parquet", "Name it copy.csv"),
        ("complete wide.csv --subject id --corrected a.csv --out a.csv", "same file"),
        ("complete wide.json --subject id --corrected copy.json", "CSV, TSV or Parquet"),
        ("decide run --accept accepted.tsv --corrected copy.csv", "--out fixes.sql"),
        ("decide run --accept accepted.tsv --out mine.sql", "would be lost"),
        ("suggest run --out database.sql --force", "is a database"),
        ("suggest run --out fixes.txt", ".sql"),
        ("rules run --out fixes.sql", "Cannot tell a format"),
    ],
)
def test_what_cannot_be_written_is_refused_before_the_work(model, cli, command, message):
    Path("wide.csv").write_text("id,a\n1,x\n2,x\n")
    pl.read_csv("wide.csv").write_json("wide.json")
    Path("mine.sql").write_text("SELECT 1;")
    Path("accepted.tsv").write_text(f"Track:0\t{GENRE}\tGenre:1\n")
    shutil.copy("music.db", "database.sql")
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    outcome = cli("kg", *command.split())
    assert outcome.code == 2
    assert message in " ".join(outcome.err.split())
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before
    assert model.decide().is_empty()


def decisions(*facts):
    return pl.DataFrame(list(facts), SUGGESTED[:3], orient="row").with_columns(decision=pl.lit("accept"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_a_copy_differs_only_in_the_corrected_cells(tmp_path, encoding):
    text = (
        "# An export\r\nid;note;city;zip\r\n"
        '007;"two\r\nlines; ""é""";{};01234\r\n\r\n'
        '7; =1+1 ;"{}"; 01234\n'
        '8;;"a;""b""";1.50\r\n'
        "9;short{}"
    )
    (tmp_path / "wide.csv").write_bytes(text.format("Lyno", "Nice", "").encode(encoding))
    table = decisions(("007", "city", 'a;"b"'), ("7", "city", "Lyno"), ("9", "zip", "01234"))
    reading = {"subject": "id", "roles": {"note": "ignore"}}
    assert kg.write_corrections(tmp_path / "wide.csv", table, corrected=tmp_path / "new.csv", **reading)["written"] == 3
    assert (tmp_path / "new.csv").read_bytes() == text.format('"a;""b"""', "Lyno", ";;01234").encode(encoding)


def test_a_run_copies_its_table_where_the_old_values_still_stand(tmp_path, cli):
    path, copy = tmp_path / "wide.tsv.gz", tmp_path / "new.tsv"
    text = 'id\tcity\tsize\n1\t{}\t5"\n2\t{}\t6\n3\tRome\t6\n'
    path.write_bytes(gzip.compress(text.format("Lyon", "Nice").encode()))
    model = kg.fit(path, tmp_path / "run", subject="id", separate_ids=True, **QUICK)
    model.decide(accept=[("id:1", "city", "city:Rome"), ("id:2", "city", "city:Rome")])
    path.write_bytes(gzip.compress(text.format("Lyon", "Oslo").encode()))
    outcome = cli("kg", "decide", tmp_path / "run", "--corrected", copy)
    assert "1 row(s) whose old value is not in the file" in outcome.out
    assert copy.read_text() == text.format("Rome", "Oslo")
    assert "is an input" in cli("kg", "decide", tmp_path / "run", "--corrected", path, "--force").err


def test_a_parquet_copy_keeps_its_types(tmp_path):
    def frame(size, is_open, day, kind, share):
        columns = {"id": [1, 2], "size": [size, 4], "open": [is_open, True], "day": [day, date(2020, 1, 2)]}
        columns |= {"kind": [kind, "b"], "share": [share, 7.0], "tags": [["x"], []], "code": ["007", None]}
        return pl.DataFrame(columns).cast({"size": pl.Int8, "kind": pl.Categorical})

    path, copy = tmp_path / "wide.parquet", tmp_path / "new.parquet"
    frame(None, False, date(1999, 1, 1), "a", 0.5).write_parquet(path)
    values = {"size": "4", "open": "true", "day": "2020-01-02", "kind": "b", "share": "7"}
    kg.write_corrections(path, decisions(*(("1", *cell) for cell in values.items())), corrected=copy, subject="id")
    expected = frame(4, True, date(2020, 1, 2), "b", 7.0)
    assert (pl.read_parquet(copy).schema, pl.read_parquet(copy).rows()) == (expected.schema, expected.rows())
    with pytest.raises(InputError, match="holds Int8 values"):
        kg.write_corrections(path, decisions(("1", "size", "b")), corrected=copy, subject="id", force=True)
