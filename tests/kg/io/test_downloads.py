"""Benchmarks by name, from a server on loopback."""

import hashlib
import http.server
import threading

import pytest

from subspan import InputError, RunError, kg
from subspan.kg.io.downloads import BENCHMARKS, Benchmark

FACTS = b"a\tr\tb\n"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves the bytes in `files`, and lists the paths that were `asked` for."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            served.asked.append(self.path)
            self.send_response(200 if self.path in served.files else 404)
            self.end_headers()
            self.wfile.write(served.files.get(self.path, b""))

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as served:
        served.files, served.asked = {}, []
        threading.Thread(target=served.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("SUBSPAN_MIRROR", f"http://127.0.0.1:{served.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("platformdirs.user_cache_dir", lambda _: tmp_path / "cache")
        monkeypatch.setitem(BENCHMARKS, "tiny", Benchmark("a/b", {"train.txt": hashlib.sha256(FACTS).hexdigest()}))
        monkeypatch.chdir(tmp_path)
        yield served
        served.shutdown()


def test_a_benchmark_is_downloaded_once_and_again_if_damaged(server, tmp_path):
    server.files["/a/b/train.txt"] = FACTS
    assert kg.read("tiny").rows() == kg.read("TINY").rows() == [("a", "r", "b")]
    assert len(server.asked) == 1
    (tmp_path / "cache/data/tiny/train.txt").write_bytes(b"x\ty\tz\n")
    assert kg.read("tiny").rows() == [("a", "r", "b")]


@pytest.mark.parametrize(("files", "message"), [({}, "404"), ({"/a/b/train.txt": FACTS * 2}, "checksum is wrong")])
def test_a_bad_download_is_not_kept(server, tmp_path, files, message):
    server.files = files
    with pytest.raises(RunError, match=message):
        kg.read("tiny")
    assert not list(tmp_path.glob("cache/data/tiny/*"))


def test_a_local_file_wins_and_a_misspelt_name_gets_help(server, tmp_path):
    (tmp_path / "tiny").write_text("x\ty\tz\n")
    assert kg.read("tiny").rows() == [("x", "y", "z")]
    with pytest.raises(InputError, match="Did you mean 'fb15k-237'"):
        kg.read("fb15k237")
    assert not server.asked


@pytest.mark.realdata
@pytest.mark.parametrize("name", BENCHMARKS)
def test_the_checksums_are_those_of_the_public_files(real_data, server, name):
    folder, files = BENCHMARKS[name]
    server.files = {f"/{folder}/{file}": (real_data / name / file).read_bytes() for file in files}
    ignored = {"columns": None}  # they hold the files' paths
    assert kg.inspect(name) | ignored == kg.inspect(real_data / name) | ignored
