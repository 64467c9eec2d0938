"""Input past a limit is refused at once, in a real process whose memory is measured."""

import gzip
import io
import json
import subprocess
import sys
import zipfile

import pytest
import xlsxwriter

RDF = '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:e="http://e.org/">'
BODY = RDF + '<rdf:Description rdf:about="http://e.org/a"><e:q>%s</e:q></rdf:Description></rdf:RDF>'
NESTED = '<!ENTITY a0 "aaaaaaaaaa">' + "".join(f'<!ENTITY a{i} "{f"&a{i - 1};" * 10}">' for i in range(1, 10))
DEEP = 100_000


def far_apart():
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "a")
        sheet.write("XFD1048576", "b")
    return file.getvalue()


def zip_bomb():
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.tsv", b"a" * 2**27)
    return file.getvalue()


FILES = {
    "nested.rdf": lambda: f"<!-- {'licence text ' * 6000} -->\n<!DOCTYPE r [{NESTED}]>\n" + BODY % "&a9;",
    "repeated.rdf": lambda: f'<!DOCTYPE r [<!ENTITY a "{"a" * 60_000}">]>\n' + BODY % ("&a;" * 150_000),
    "deep.rdf": lambda: RDF + "<rdf:Description><e:p>/>\n" * DEEP + "</e:p></rdf:Description>\n" * DEEP + "</rdf:RDF>",
    "deep.ttl": lambda: f'<a:> <a:> "{">>" * DEEP}", ' + "<<( <a:> <a:> " * DEEP + "<a:>" + " )>>" * DEEP + " .\n",
    "prefix.ttl": lambda: f"@prefix : <a:{'a' * 60_000}> .\n" + "".join(f":a :b :{i} .\n" for i in range(DEEP)),
    "deep.jsonld": lambda: '{"@id": "a:a", "a:p": ' * DEEP + "1" + "}" * DEEP,
    "deep.json": lambda: json.dumps([["a", "r", "b"]])[:-1] + "," + "[" * DEEP + "]" * DEEP + "]",
    "far.xlsx": far_apart,
    "bomb.zip": zip_bomb,
    "endless.csv.gz": lambda: gzip.compress(b"a" * 2**24) * 200,
}


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory in Linux's unit")
@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("kg inspect", name) for name in FILES),
        *(pytest.param("stream --out s.csv", name, marks=pytest.mark.slow) for name in ("endless.csv.gz", "deep.rdf")),
    ],
)
def test_the_limit_is_named_within_a_gigabyte(command, name, tmp_path):
    content = FILES[name]()
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    # A child's peak starts at its parent's size, so a small process stands between.
    measure = "import resource as r, subprocess as s, sys; code = s.call(sys.argv[1:], timeout=100); "
    measure += "print(code, r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    arguments = [sys.executable, "-c", measure, sys.executable, "-m", "subspan", *command.split(), name]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=True)
    code, kilobytes = map(int, done.stdout.split())
    assert (code, "limit" in done.stderr, kilobytes < 10**6) == (2, True, True), done.stderr
