"""Reading real SQLite and PostgreSQL databases, and running the corrections with their own clients."""

import gzip
import json
import logging
import shutil
import socket
import sqlite3
import subprocess
import sys
import traceback
from contextlib import closing

import polars as pl
import postgres
import pytest
from hypothesis import given
from hypothesis import strategies as st

import subspan
from subspan import InputError, RunError, kg
from subspan.kg.graph.change import grow
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.schema import Schema, key_of, row_names, tables_of
from subspan.kg.io.changes import Change
from subspan.kg.io.database.connection import connected
from subspan.kg.io.database.script import sql_script
from subspan.kg.io.read import read_facts, read_graph
from subspan.tables.databases import Database

sa = pytest.importorskip("sqlalchemy")

ODD = 'Odd "%s" :t; --'
SHOP = """
CREATE TABLE "Country" (id INTEGER PRIMARY KEY, code VARCHAR(5) NOT NULL UNIQUE, name TEXT);
CREATE TABLE "Person" (
    id INTEGER PRIMARY KEY, last_name TEXT, first_name TEXT, boss INTEGER REFERENCES "Person" (id),
    country VARCHAR(5) REFERENCES "Country" (code), city TEXT, is_active BOOLEAN, rate NUMERIC(6, 2) NOT NULL,
    size REAL, height DOUBLE PRECISION, born TIMESTAMP, about TEXT, password_hash TEXT, pw2 TEXT, photo {blob}
);
CREATE TABLE "Shelf" (room TEXT, number INTEGER, colour CHAR(6), PRIMARY KEY (room, number));
CREATE TABLE "Book" (
    id {blob} PRIMARY KEY, title TEXT, number INTEGER, room TEXT,
    FOREIGN KEY (number, room) REFERENCES "Shelf" (number, room)
);
CREATE TABLE "Likes" (
    person INTEGER REFERENCES "Person" (id), country INTEGER REFERENCES "Country" (id), since DATE,
    PRIMARY KEY (person, country)
);
CREATE TABLE "Visit" (
    person INTEGER REFERENCES "Person" (id), country INTEGER REFERENCES "Country" (id), days INTEGER,
    PRIMARY KEY (person, country)
);
CREATE TABLE "Log" (level TEXT);
CREATE TABLE "Odd ""%s"" :t; --" ("order" INTEGER PRIMARY KEY, "a ""b"" 100% \\c" TEXT);
CREATE VIEW "Cities" AS SELECT id, city FROM "Person";
INSERT INTO "Country" VALUES (1, 'NO', 'Norway'), (2, 'PE', 'Peru');
INSERT INTO "Person" VALUES
    (1, 'Lie', 'Ada', NULL, 'NO', 'Oslo', TRUE, 0.90, 0.1, 1.5, '1990-01-02 00:00:00',
        'a', 'hidden', '$2b$hidden', {b1}),
    (2, 'Ek', 'Bo', 1, 'NO', 'Oslo', TRUE, 0.90, 0.1, 0.30000000000000004, '1991-01-02 03:04:05',
        'b', 'hidden', NULL, NULL),
    (3, 'Paz', 'Cy', 1, 'PE', 'Lima', FALSE, 99.00, 0.1, 1.7, NULL, 'c', 'hidden', NULL, NULL),
    (4, 'Paz', 'Di', 3, NULL, 'Lima', NULL, 99.00, 2, 1.8, NULL, NULL, 'hidden', NULL, NULL),
    (5, 'Oz', 'Ed', 3, 'PE', '', FALSE, 0.90, 2, 1.9, NULL, NULL, 'hidden', NULL, NULL),
    (10, NULL, 'Flo', 3, 'PE', NULL, FALSE, 0.90, 2, 2, NULL, NULL, 'hidden', NULL, NULL);
INSERT INTO "Shelf" VALUES ('a,b', 1, 'red'), ('a', 10, 'red'), ('a', 2, 'red');
INSERT INTO "Book" VALUES ({b1}, 'Emma', 1, 'a,b'), ({b2}, 'Ulysses', NULL, 'a');
INSERT INTO "Likes" VALUES (1, 2, '2020-01-01'), (2, 2, NULL);
INSERT INTO "Visit" VALUES (1, 2, 14), (2, 1, 3);
INSERT INTO "Log" VALUES ('warn'), ('info'), ('warn'), ('info');
INSERT INTO "Odd ""%s"" :t; --" VALUES (1, 'x'), (2, 'x'), (3, 'x');
"""
NASTY = [
    'O\'Neil "x"',
    'a\\\'; DROP TABLE "Person"; --',
    "ends in \\",
    "one\ntwo\r\nthree\rfour",
    "x\n\\echo injected\n.print injected\ngo\n/\n",
    "/* :name :'name' %s %(a)s ? $1 $$ `a`",
    "Åsa \u202e\u2028\x1a 😀",
]


class Sqlite:
    def __init__(self, path, script):
        self.data = path
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript("PRAGMA synchronous = OFF;" + script)

    def run(self, script):
        if not shutil.which("sqlite3"):
            pytest.skip("install the program sqlite3")
        done = subprocess.run(["sqlite3", "-bail", self.data], input=script.encode(), capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()


class Postgres:
    def __init__(self, server, script):
        self._server = server
        self.name = server.create(script)
        self.data = server.url(self.name)

    def run(self, script):
        # With this setting, a backslash in a plain literal would be an escape.
        return self._server.psql(self.name, script, PGOPTIONS="-c standard_conforming_strings=off", PGTZ="Asia/Tokyo")


@pytest.fixture(scope="session")
def server():
    pytest.importorskip("psycopg")
    with postgres.started() as server:
        yield server


@pytest.fixture
def lite(tmp_path):
    return Sqlite(tmp_path / "shop #1?.data", SHOP.format(blob="BLOB", b1="X'00ff'", b2="X'01'"))


@pytest.fixture
def served(server):
    return Postgres(server, SHOP.format(blob="BYTEA", b1=r"'\x00ff'", b2=r"'\x01'"))


@pytest.fixture(params=["lite", "served"])
def shop(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def graph_of(data, **options):
    return read_facts(data, options)[0]


def facts_of(data, **options):
    return set(kg.read(data, **options).rows())


def change(row, relation, old, new):
    return Change(row, relation, old, new, 0.9, "a reason")


def test_rows_keys_and_columns_become_facts(lite):
    facts = facts_of(lite.data)
    assert {fact[1:] for fact in facts if fact[0] == "Person:3"} == {
        ("Person.boss", "Person:1"),
        ("Person.country", "Country:2"),
        ("Person.city", "Lima"),
        ("Person.is_active", "false"),
        ("Person.rate", "99"),
        ("Person.size", "0.1"),
    }
    assert facts >= {
        ("Person:1", "Person.rate", "0.9"),
        ("Person:1", "Likes", "Country:2"),
        ("Visit:1,2", "Visit.country", "Country:2"),
        ("Book:00ff", "Book.room,number", 'Shelf:"a,b",1'),
        ("Log:1", "Log.level", "info"),
        ("Log:4", "Log.level", "warn"),
        (f"{ODD}:1", f'{ODD}.a "b" 100% \\c', "x"),
    }
    assert [fact for fact in facts if fact[0] in ("Book:01", "Cities:1")] == []
    assert {head for head, relation, _ in facts if relation == "Person.city"} == {f"Person:{i}" for i in range(1, 5)}


def test_other_columns_describe_the_rows_and_secrets_are_not_read(lite):
    graph = graph_of(lite.data)
    found = graph.attributes.of(["Person:1"])
    assert [found.labels["value"][0], found.types["value"][0], found.text["value"][0]] == ["Ada Lie", "Person", "a"]
    numbers = dict(found.numbers.select("attribute", "value").rows())
    assert numbers == {"Person.height": 1.5, "Person.born": pytest.approx(1990, abs=0.01)}
    assert not any(b"hidden" in array.tobytes() for array in graph.to_state().values())
    assert ("Person:1", "Person.password_hash", "hidden") in facts_of(
        lite.data, roles={"Person.password_hash": "relation"}
    )


def test_a_secret_key_names_no_row(tmp_path):
    database = Sqlite(
        tmp_path / "db",
        """CREATE TABLE auth_token (key TEXT PRIMARY KEY, scope TEXT);
        CREATE TABLE hit (id INTEGER PRIMARY KEY, used TEXT REFERENCES auth_token, token_count INTEGER);
        INSERT INTO auth_token VALUES ('hidden1', 'all'), ('hidden2', 'all');
        INSERT INTO hit VALUES (1, 'hidden1', 7), (2, 'hidden1', 7), (3, 'hidden1', 7);""",
    )
    graph = graph_of(database.data)
    assert list(graph.relations) == ["auth_token.scope", "hit.token_count"]
    assert not any(b"hidden" in array.tobytes() for array in graph.to_state().values())


def test_both_databases_give_the_same_graph(lite, served):
    ours, theirs = (graph_of(each.data).fingerprint() | {"schema": ""} for each in (lite, served))
    assert facts_of(lite.data) == facts_of(served.data)
    assert ours == theirs


def test_sqlite_may_hold_anything_anywhere(tmp_path, caplog):
    database = Sqlite(
        tmp_path / "db",
        """CREATE TABLE Kind (id INTEGER PRIMARY KEY, code TEXT UNIQUE);
        CREATE TABLE t (id TEXT PRIMARY KEY, kind REFERENCES KIND, code REFERENCES kind (CODE),
            gone REFERENCES nowhere, v);
        CREATE VIRTUAL TABLE search USING fts5(words);
        INSERT INTO Kind VALUES (1, 'a');
        INSERT INTO t VALUES ('a', 1, 'a', 5, 99), ('a ', '1', 'zz', 5, 99.0), ('c', 7, '', 5, '99'),
            (NULL, 1, 'a', 5, 99), ('d', '', NULL, 5, X'00'), ('e', NULL, NULL, 5, CAST(X'ff' AS TEXT));""",
    )
    graph = graph_of(database.data)
    facts = set(graph.named(graph.facts).rows())
    assert [table.name for table in graph.schema.tables] == ["Kind", "t"]
    assert {(head, tail) for head, relation, tail in facts if relation != "t.gone"} == {
        *[("t:a", "Kind:1"), ("t:a", "99"), ('t:"a "', "Kind:1"), ('t:"a "', "Kind.code:zz"), ('t:"a "', "99")],
        *[("t:c", "Kind:7"), ("t:c", "99"), ("t:e", "\ufffd")],
    }
    assert "t.kind points to 1 missing row(s), such as 'Kind:7'" in caplog.text
    assert "1 row(s) of t have no key" in caplog.text
    changes = [change(row, "t.v", "99", "a\0b") for row in ("t:a", 't:"a "', "t:c")]
    changes += [change('t:"a "', "t.code", "Kind.code:zz", "Kind:1"), change("t:d", "t.kind", None, "Kind:1")]
    database.run(sql_script(graph.schema, changes))
    assert facts_of(database.data) - facts == {(each.row, each.relation, each.new) for each in changes}


def test_postgresql_schemas_partitions_and_types(server):
    database = Postgres(
        server,
        """CREATE TYPE mood AS ENUM ('sad', 'glad');
        CREATE SCHEMA "Sales";
        CREATE TABLE shop (id UUID PRIMARY KEY, mood mood, extra JSON, tags INTEGER[], opened TIMESTAMPTZ);
        CREATE TABLE "Sales".sale (id INTEGER PRIMARY KEY, shop UUID REFERENCES shop) PARTITION BY RANGE (id);
        CREATE TABLE "Sales".early PARTITION OF "Sales".sale FOR VALUES FROM (0) TO (9);
        INSERT INTO shop VALUES ('00000000-0000-0000-0000-000000000001', 'sad', '{}', '{1}', 'infinity'),
            ('00000000-0000-0000-0000-000000000002', 'sad', '{}', '{1}', '2020-01-01 02:00+02');
        INSERT INTO "Sales".sale VALUES (1, '00000000-0000-0000-0000-000000000001');""",
    )
    one, two = (f"shop:00000000-0000-0000-0000-00000000000{i}" for i in (1, 2))
    assert facts_of(database.data) == {(one, "shop.mood", "sad"), (two, "shop.mood", "sad")}
    assert facts_of(database.data, tables="sales.*") == {("Sales.sale:1", "Sales.sale.shop", one)}
    options = {"tables": "*", "roles": dict.fromkeys(["shop.mood", "shop.extra", "shop.opened"], "relation")}
    changes = [
        change("Sales.sale:1", "Sales.sale.shop", one, two),
        change(one, "shop.mood", "sad", "glad"),
        change(one, "shop.extra", "{}", "[]"),
        change(two, "shop.opened", "2020-01-01", "2021-02-03 04:05:06"),
    ]
    unfit = [change(one, "shop.mood", "sad", "mad"), change("Sales.sale:1", "Sales.sale.shop", one, "shop:1")]
    unfit.append(change(f"Sales.sale:{2**31}", "Sales.sale.shop", one, two))
    database.run(sql_script(graph_of(database.data, **options).schema, unfit + changes))
    assert facts_of(database.data, **options) >= {(each.row, each.relation, each.new) for each in changes}


def test_options_choose_tables_and_roles(lite, cli):
    flags = "--tables", "Cities", "--tables", "L*", "--skip-tables", "likes", "--role", "cities.id=key"
    report = cli("kg", "inspect", lite.data, *flags, "--json").json
    assert [(each["table"], each["key"]) for each in report["tables"]] == [("Cities", ["id"]), ("Log", [])]
    shown = cli("kg", "inspect", f"sqlite:///{lite.data}".replace("?", "%3F")).out
    assert "Table Likes: 2 rows, one relation." in shown
    assert "reference: boss -> Person, country -> Country" in shown
    assert "password_hash (it looks like a secret)" in shown
    assert ("Person:1", "Visit", "Country:2") in facts_of(lite.data, roles={"Visit.days": "ignore"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tables": "Persn"}, "no table 'Persn'. Did you mean 'Person'"),
        ({"tables": "Country"}, "gives no facts"),
        ({"skip_tables": "*"}, "no tables to read. Choose with `tables`"),
        ({"roles": {"city": "text"}}, "Write it as Table.Column. Did you mean 'Person.city'"),
        ({"roles": {"Person.city": "truth"}}, "Unknown role 'truth'"),
        ({"subject": "id"}, "`subject` is for a file"),
        ({"time": "city"}, "columns of dates. Choose from: Likes.since, Person.born"),
    ],
)
def test_wrong_options_are_refused(lite, options, message):
    with pytest.raises(InputError, match=message):
        kg.read(lite.data, **options)


def test_a_database_is_read_with_other_files(lite, tmp_path):
    more = tmp_path / "more.tsv"
    more.write_text("Person:1\tknows\tPerson:2\n")
    graph = graph_of(
        [lite.data, more],
        labels={"Person:1": "Countess"},
        same=[("Person:3", "Person:4")],
        false=[("Person:2", "Person.city", "Lima")],
        roles={"Person.about": "ignore"},
        time="Person.born",
    )
    assert "knows" in graph.relations
    assert graph.entities.label(graph.entities.id("Person:1")) == "Countess"
    assert graph.entities.id("Person:3") == graph.entities.id("Person:4")
    assert (len(graph.false), graph.schema.dialect) == (1, "sqlite")
    assert kg.inspect(lite.data, time="born")["dates"]["last"] == "1991-01-02"
    with pytest.raises(InputError, match="one database at a time"):
        kg.read([lite.data, shutil.copy(lite.data, tmp_path / "copy")])
    with pytest.raises(InputError, match="`tables` is for a database"):
        kg.read(more, tables="Person")


def test_the_schema_is_stored_and_orders_the_rows(lite):
    graph = Graph.from_state(read_graph(lite.data).to_state())
    graph = graph.with_splits(graph.facts)
    tables = {
        tuple(graph.relations.of(each.relations)): list(graph.entities.of(each.rows)) for each in tables_of(graph)
    }
    assert tables["Shelf.colour",][1:] == ["Shelf:a,2", "Shelf:a,10"]
    (people,) = (rows for relations, rows in tables.items() if "Person.boss" in relations)
    assert people == [f"Person:{i}" for i in (1, 2, 3, 4, 5, 10)]
    assert not any("Likes" in relations for relations in tables)


def test_a_wide_table_has_a_schema_that_is_not_in_its_fingerprint(tmp_path):
    path = tmp_path / "wide.csv"
    path.write_text("id,city,tags,note\n10,Oslo,a;b,x\n2,,b,y\n")
    graph = graph_of(path, subject="id", roles={"tags": "list", "note": "ignore"})
    graph = Graph.from_state(graph.to_state())
    ((rows, relations),) = tables_of(graph)
    assert (list(graph.entities.of(rows)), list(graph.relations.of(relations))) == (["2", "10"], ["city"])
    assert (graph.schema.tables[0].file, graph.schema.tables[0].key) == (str(path), ("id",))
    assert "schema" not in graph.fingerprint()
    assert tables_of(graph_of([("a", "r", "b")])) == []


def test_an_update_keeps_the_mapping_and_replaces_changed_cells(lite):
    old = graph_of(lite.data, skip_tables="Log", roles={"Person.rate": "ignore"})
    lite.run("""UPDATE "Person" SET city = 'Bergen' WHERE id = 1; INSERT INTO "Likes" VALUES (1, 1, NULL);""")
    update = grow(old, read_facts(lite.data, {}, old)[0], old.train.sample(0))
    graph = update.graph
    assert set(graph.named(update.train).rows()) == {
        ("Person:1", "Person.city", "Bergen"),
        ("Person:1", "Likes", "Country:1"),
    }
    assert graph.named(update.retracted).rows() == [("Person:1", "Person.city", "Oslo")]
    assert graph.schema.dialect == "sqlite"


@given(st.lists(st.text(',"\\ a:\n\u0301'), min_size=1, max_size=3))
def test_a_rows_name_gives_its_key_back(key):
    (name,) = row_names("T", [pl.Series([part]) for part in key])
    assert key_of(name, "T", len(key)) == key
    assert name == pl.Series([name.strip()]).str.normalize("NFC").item()


def test_a_script_makes_its_changes_and_no_others(shop):
    before = facts_of(shop.data)
    changes = [
        change("Person:1", "Person.boss", None, "Person:2"),
        change("Person:2", "Person.boss", "Person:1", None),
        change("Person:1", "Person.country", "Country:1", "Country:2"),
        change("Person:4", "Person.country", None, "Country:1"),
        change("Person:5", "Person.city", None, "Lima"),
        change("Person:10", "Person.city", None, "Oslo"),
        change("Person:3", "Person.rate", "99", "0.9"),
        change("Person:1", "Person.size", "0.1", "2"),
        change("Person:3", "Person.is_active", "false", "true"),
        change("Book:00ff", "Book.room,number", 'Shelf:"a,b",1', "Shelf:a,10"),
        change("Book:01", "Book.room,number", None, "Shelf:a,2"),
        change('Shelf:"a,b",1', "Shelf.colour", "red", "blue"),
        change("Person:3", "Likes", None, "Country:1"),
        change("Person:1", "Likes", "Country:2", None),
        change("Person:2", "Likes", "Country:2", "Country:1"),
        change(f"{ODD}:1", f'{ODD}.a "b" 100% \\c', "x", "y"),
    ]
    numbers = [
        change("Person:2", "Person.height", "0.30000000000000004", "3e0"),
        change("Person:1", "Person.born", "1990-01-02", "1980-01-02T03:00:00"),
        change("Visit:1,2", "Visit.days", "14.0", "1400.0"),
    ]
    stale = [
        change("Person:2", "Person.city", "Lima", "Rome"),
        change("Person:2", "Person.city", None, "Rome"),
        change("Person:2", "Person.country", "Country:1", "Country:99"),
        change("Book:01", "Book.room,number", None, 'Shelf:"a,b",1'),
        change("Person:4", "Likes", "Country:2", "Country:1"),
    ]
    schema = Schema.from_state(graph_of(shop.data).schema.to_state())
    script = sql_script(schema, stale + changes + numbers)
    assert script.startswith("-- Corrections that subspan proposes\n")
    assert "probability 0.9. a reason\nUPDATE" in script
    assert shop.run(script + script) == ""  # the second time, it changes nothing
    after = facts_of(shop.data)
    assert after - before == {(each.row, each.relation, each.new) for each in changes if each.new}
    assert before - after == {(each.row, each.relation, each.old) for each in changes if each.old}
    found = {(row, name): value for row, name, value in graph_of(shop.data).attributes.numbers.rows()}
    assert [found[each[:2]] for each in numbers] == pytest.approx([3, 1980, 1400], abs=0.01)


def corrected(database, changes, query, **options):
    """Run the script for some changes, and return the rows of a query as the client prints them."""
    database.run(sql_script(Schema.from_state(graph_of(database.data, **options).schema.to_state()), changes))
    return database.run(query).splitlines()


def test_a_replaced_link_keeps_its_other_columns(shop):
    shop.run("""
        CREATE TABLE pass (id INTEGER PRIMARY KEY, person INTEGER NOT NULL REFERENCES "Person" (id),
            country INTEGER NOT NULL REFERENCES "Country" (id), token TEXT NOT NULL);
        INSERT INTO pass VALUES (7, 1, 1, 'a'), (8, 1, 1, 'b'), (9, 2, 1, 'c'), (10, 3, 1, 'd'), (11, 3, 2, 'e');
    """)
    changes = [
        change("Person:1", "pass", "Country:1", "Country:2"),
        change("Person:2", "pass", "Country:1", "Country:1")._replace(new_row="Person:4"),
        change("Person:3", "pass", "Country:1", "Country:2"),  # the new link is there already
        change("Person:1", "Likes", "Country:2", "Country:1"),
    ]
    rows = corrected(shop, changes, 'SELECT * FROM pass ORDER BY id; SELECT * FROM "Likes" WHERE person = 1;')
    assert rows == ["7|1|2|a", "8|1|2|b", "9|4|1|c", "10|3|1|d", "11|3|2|e", "1|1|2020-01-01"]


def test_a_date_key_in_sqlite_matches_one_row_and_is_copied_as_stored(tmp_path):
    times = ["10:30:00.000100", "10:30:00.000200", "10:30:00.00011", "10:30", "10:30:00Z", "12:30:00+02:00", "00:00:00"]
    keys = [f"2020-01-10T{time}" for time in times]
    database = Sqlite(
        tmp_path / "db",
        f"""CREATE TABLE day (at DATETIME PRIMARY KEY, sky TEXT);
        CREATE TABLE sale (id INTEGER PRIMARY KEY, day DATETIME REFERENCES day);
        CREATE TABLE open (sale INTEGER REFERENCES sale, day TEXT REFERENCES day);
        INSERT INTO day VALUES {", ".join(f"('{key}', 'blue')" for key in keys)};
        INSERT INTO sale VALUES (1, '{keys[1]}'), (2, NULL);
        INSERT INTO open VALUES (1, '{keys[1]}');""",
    )
    names = [f"day:2020-01-10 {time}" for time in ["10:30:00.0001", "10:30:00.0002", *times[2:4], "10:30:00", times[5]]]
    names.append("day:2020-01-10")
    assert ("sale:1", "open", names[1]) in facts_of(database.data)
    changes = [change(name, "day.sky", "blue", str(number)) for number, name in enumerate(names)]
    assert corrected(database, changes, "SELECT sky FROM day ORDER BY rowid") == list("0123456")
    database.run("UPDATE day SET sky = 'blue'")
    assert corrected(database, changes[::-1], "SELECT sky FROM day ORDER BY rowid") == list("0123456")
    changes = [
        change("sale:1", "sale.day", names[1], names[0]),
        change("sale:2", "sale.day", None, names[6]),
        change("sale:1", "open", names[1], names[4]),
        change("sale:2", "open", None, names[6]),
        change("sale:2", "open", None, "day:1999-01-01"),
    ]
    rows = corrected(database, changes, "SELECT day FROM sale; SELECT day FROM open; PRAGMA foreign_key_check")
    assert rows == [keys[0], keys[6], keys[4], keys[6]]


def test_sqlite_booleans_keep_their_columns_spelling(tmp_path):
    database = Sqlite(
        tmp_path / "db",
        """CREATE TABLE t (id INTEGER PRIMARY KEY, a BOOLEAN, b BOOLEAN, c BOOLEAN, d BOOLEAN, e BOOLEAN);
        INSERT INTO t VALUES (1, 'false', 'f', 'False', 'N', 0), (2, 'true', 'f', 'True', 'Y', 1);""",
    )
    assert {tail for *_, tail in facts_of(database.data)} == {"true", "false"}
    changes = [change("t:1", f"t.{column}", "false", "true") for column in "abcde"]
    assert corrected(database, changes, "SELECT * FROM t") == ["1|true|t|True|Y|1", "2|true|f|True|Y|1"]


def test_inherited_tables_keep_their_rows_apart(server):
    database = Postgres(
        server,
        """CREATE TABLE city (id INTEGER PRIMARY KEY, code TEXT UNIQUE, land TEXT);
        CREATE TABLE capital (PRIMARY KEY (id)) INHERITS (city);
        CREATE TABLE trip (id INTEGER PRIMARY KEY, city TEXT REFERENCES city (code));
        INSERT INTO city VALUES (1, 'a', 'x'), (2, 'b', 'x');
        INSERT INTO capital VALUES (1, 'c', 'x'), (3, 'b', 'x');
        INSERT INTO trip VALUES (1, 'b');""",
    )
    facts = {(row, f"{row[:-2]}.land", "x") for row in ("city:1", "city:2", "capital:1", "capital:3")}
    assert facts_of(database.data) == facts | {("trip:1", "trip.city", "city:2")}
    changes = [change("city:1", "city.land", "x", "y"), change("trip:1", "trip.city", "city:2", "city:1")]
    rows = corrected(database, changes, "SELECT code FROM city WHERE land = 'y'; SELECT city FROM trip")
    assert rows == ["a", "a"]


def test_a_value_beyond_its_columns_type_is_left_out(shop):
    shop.run("""
        CREATE TABLE t (id INTEGER PRIMARY KEY, code VARCHAR(3), n BIGINT, price NUMERIC(4, 2), x REAL, day DATE);
        INSERT INTO t VALUES (1, 'a', 1, 1, 1, '2020-01-01'), (2, 'a', 1, 1, 1, '2020-01-01');
    """)
    refused = {"code": ["abcd"], "n": [str(2**63)], "price": ["100", "-100", "0.001"], "x": ["1e400"]}
    changes = [
        change("t:1", f"t.{name}", "a" if name == "code" else "1", text) for name in refused for text in refused[name]
    ]
    changes += [change("t:1", "t.day", "2020-01-01", "2020-02-30"), change("t:2", "t.code", "a", "abc")]
    changes += [change("t:2", "t.n", "1", str(-(2**63))), change("t:2", "t.price", "1", "99.99")]
    query = "SELECT code, n, CAST(price * 100 AS INTEGER), CAST(x AS INTEGER), day FROM t ORDER BY id"
    assert corrected(shop, changes, query) == ["a|1|100|1|2020-01-01", f"abc|{-(2**63)}|9999|1|2020-01-01"]


def test_text_stays_text(shop):
    options = {"roles": {"Person.city": "relation"}}
    schema = graph_of(shop.data, **options).schema
    others = facts_of(shop.data, **options) - {("Person:1", "Person.city", "Oslo")}
    steps = zip(["Oslo", *NASTY], [*NASTY, "".join(NASTY)], strict=True)
    changes = [Change("Person:1", "Person.city", old, new, None, f"{new}\0") for old, new in steps]
    changes += [Change(text, text, text, "x", None, text) for text in NASTY]
    assert shop.run(sql_script(schema, changes)) == ""
    assert facts_of(shop.data, **options) == others | {("Person:1", "Person.city", "".join(NASTY))}


def test_what_cannot_be_written_is_left_out_with_the_reason(lite, caplog):
    schema = graph_of(lite.data, tables=["*", "Cities"]).schema
    reasons = {
        change("Log:1", "Log.level", "info", "warn"): "Log has no key",
        change("Cities:1", "Cities.city", "Oslo", "Lima"): "Cities is a view",
        change("Person:1", "Person.rate", "0.9", None): "rate cannot be NULL",
        change("Person:1", "Person.rate", "0.9", "1; DROP"): "does not fit rate",
        change("Visit:1,2", "Visit.days", "14", "1.4"): "does not fit days",
        change("Person:1", "Person.boss", None, "Oslo"): "Oslo is not a row of Person",
        change("Visit:1,2", "Visit.country", "Country:2", "Country:1"): "would change the key",
        change("Person:1", "knows", None, "Person:2"): "knows is not a column",
    }
    script = sql_script(schema, list(reasons))
    assert [line for line in script.splitlines() if line and not line.startswith("--")] == ["BEGIN;", "COMMIT;"]
    assert [reason for reason in reasons.values() if reason not in script] == []
    assert "0 change(s), and 8 left out" in script
    assert "8 change(s) cannot be written" in caplog.text
    for dialect, text in ("postgresql", "a\0"), ("mysql", "a\\"), ("mssql", "$(x)"):
        script = sql_script(Schema(dialect, schema.tables), [change("Person:1", "Person.city", "Oslo", text)])
        assert "UPDATE" not in script


def test_the_connection_is_read_only(shop):
    database = Database.at(shop.data) if isinstance(shop, Postgres) else Database.in_file(shop.data)
    with pytest.raises(InputError, match=r"read-?only"), connected(database) as connection:
        connection.exec_driver_sql('DELETE FROM "Log"')


def while_reading(monkeypatch, table, action):
    """Call `action` after the first block of a table has been fetched."""

    def announce(label, *_, **__):
        if label == f"Reading {table}":
            action()

    monkeypatch.setattr("subspan.runtime.progress.announce", announce)


def test_all_tables_are_read_in_one_state(shop, monkeypatch):
    if isinstance(shop, Sqlite):
        shop.run("PRAGMA journal_mode = WAL;")
    before = facts_of(shop.data)
    while_reading(monkeypatch, "Book", lambda: shop.run('DELETE FROM "Visit";'))
    assert facts_of(shop.data) == before
    assert facts_of(shop.data) < before


def test_blocks_give_the_same_facts(shop, monkeypatch):
    whole = graph_of(shop.data).fingerprint()
    monkeypatch.setattr("subspan.kg.io.database.queries._BLOCK", 1)
    assert graph_of(shop.data).fingerprint() == whole


def test_a_dropped_connection_is_explained(served, monkeypatch):
    ending = f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{served.name}'"
    while_reading(monkeypatch, "Book", lambda: served.run(f"{ending} AND pid <> pg_backend_pid();"))
    with pytest.raises(RunError, match=r"connection to postgresql://reader@127.0.0.1:\d+/db\d+ was lost.*try again"):
        kg.read(served.data)


def refusal(data, **options):
    """Return the message, having checked that no part of the traceback shows a password."""
    with pytest.raises(InputError) as caught:
        kg.read(data, **options)
    shown = "".join(traceback.format_exception(caught.type, caught.value, caught.tb.tb_next))
    assert "s3cr3t" not in shown
    assert "Zq" not in shown
    return str(caught.value)


def test_failures_of_a_server_name_their_cure(server, closed_port):
    assert "Check the user and the password" in refusal(server.url("postgres", "s3cr3tZq"))
    assert "Check the database's name" in refusal(server.url("absent"))
    assert "has no tables to read" in refusal(server.url("postgres"))
    assert "has no tables to read" in refusal(sa.make_url(server.url("postgres")))
    message = refusal(f"postgres://me@127.0.0.1:{closed_port}/db?password=s3cr3t")
    assert message.startswith(f"Cannot read postgres://me@127.0.0.1:{closed_port}/db: ")
    assert message.endswith("that the server is running.")


def test_missing_packages_and_bad_files_name_their_cure(lite, tmp_path, monkeypatch, closed_port):
    assert "has no tables" in refusal(Sqlite(tmp_path / "empty", "VACUUM").data)
    assert "does not exist" in refusal(f"sqlite:///{tmp_path}/absent.db")
    assert not (tmp_path / "absent.db").exists()
    (tmp_path / "cut").write_bytes(lite.data.read_bytes()[:5000])
    assert "damaged" in refusal(tmp_path / "cut")
    place = f"me:s3cr3t@127.0.0.1:{closed_port}/db"
    assert "knows no database or driver 'postgrsql'" in refusal(f"postgrsql://{place}")
    monkeypatch.setitem(sys.modules, "pymysql", None)
    assert "the driver pymysql is not installed" in refusal(f"mysql+pymysql://{place}")
    monkeypatch.setitem(sys.modules, "sqlalchemy", None)
    assert "pip install 'subspan[sql]'" in refusal(lite.data)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:s3cr3t@Zq@{place}/db",
        "postgresql://me:s3cr3t@a/Zq@{place}/db",
        "postgresql://me:s3cr3t/db",
        "postgresql:/me:s3cr3t Zq@{place}/db",
        "postgresql//me:s3cr3t@{place}/db",
        "jdbc:postgresql://{place}/db?password=s3cr3t",
        "postgresql://{place}/db?password=s3cr3t@Zq",
        "postgresql://{place}/db&password=s3cr3t",
        "me:s3cr3t@{place}/db",
        "host={place} password=s3cr3t",
    ],
)
def test_a_malformed_url_is_not_repeated(url, closed_port):
    assert "malformed" in refusal(url.format(place=f"127.0.0.1:{closed_port}"))


@pytest.mark.parametrize("password", ["s3cr3t", "s3cr3t Zq", "s3cr3t" * 100])
def test_a_url_in_the_wrong_place_shows_no_password(cli, lite, closed_port, password):
    url = f"postgresql://me:{password}@127.0.0.1:{closed_port}/db"
    for arguments in [
        ("inspect", lite.data, "--labels", url),
        ("inspect", lite.data, "--false", url),
        ("inspect", lite.data, "--same", url),
        ("duplicates", url),
        ("suggest", url),
        ("suggest", "run", url),
        ("suggest", "run", "--top", url),
    ]:
        outcome = cli("kg", *arguments)
        assert outcome.code
        assert "s3cr3t" not in outcome.err + outcome.out
        assert "Zq" not in outcome.err + outcome.out


def test_a_run_knows_the_mapping_but_not_the_password(served, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "subspan")
    task = {"name": "kg", "data": served.data, "model": "transe", "roles": {"Person.city": "text"}}
    subspan.train({"task": task}, tmp_path / "run", epochs=1)
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert b'"dialect":"postgresql"' in stored
    assert b'"name":"city","role":"text"' in stored
    assert b"s3cr3t" not in stored
    assert "s3cr3t" not in caplog.text + json.dumps(kg.inspect(served.data))
    with pytest.raises(InputError, match="varies over a URL with a password"):
        subspan.sweep({"task": {"name": "kg"}, "grid": {"task.data": [served.data]}}, tmp_path / "sweep")


@pytest.mark.realdata
def test_chinook_is_the_same_in_both_databases(real_data, server):
    """Its PostgreSQL edition writes `InvoiceLine.UnitPrice` as `invoice_line.unit_price`, and strips 'Edinburgh '."""
    server.psql("postgres", gzip.decompress((real_data / "chinook/postgresql.sql.gz").read_bytes()).decode())

    def respelled(data):
        graph = graph_of(data)
        tables = "|".join(table.name for table in graph.schema.tables)

        def fold(name):
            return pl.col(name).str.to_lowercase().str.replace_all("_", "")

        ends = (
            pl.when(pl.col(end).str.contains(rf"^({tables}):\d+$")).then(fold(end)).otherwise(end)
            for end in ("head", "tail")
        )
        return set(graph.named(graph.facts).with_columns(fold("relation"), *ends).rows())

    ours, theirs = respelled(real_data / "chinook/chinook.sqlite"), respelled(server.url("chinook"))
    assert len(ours) == 36_959
    assert [tail for _, _, tail in ours - theirs] == ["Edinburgh "] * 7
    assert theirs - ours == {(head, relation, "Edinburgh") for head, relation, _ in ours - theirs}
