"""Unpacking and decoding, of files and of streams."""

import bz2
import gzip
import lzma
import os
import zlib

import pytest

from subspan import InputError, kg
from subspan.tables import live, text

TEXTS = ["a,b\n", "1,2\n3,4\n", "é;è;à\n", "„Fuß“;½;€5\n", "BZhang\tknows\tZoë\n", "São Paulo\tpart of\tBrasil\n" * 99]
CHAOTIC = "".join(f"{'a' * length}😀😀\t→∑\tb漢я\x01\n" for length in range(9, 60))


def stored(content, tmp_path, name="in"):
    (tmp_path / name).write_bytes(content)
    return tmp_path / name


def streamed(path):
    return "".join(block for _, block in live.arriving_blocks(path))


both_readers = pytest.mark.parametrize("read", [text.read_text, streamed])


@both_readers
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_every_promised_encoding(read, encoding, tmp_path):
    for sample in TEXTS:
        for end in ("\n", "\r\n", "\r"):
            assert read(stored(sample.replace("\n", end).encode(encoding), tmp_path)) == sample


@both_readers
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be"])
def test_mixed_scripts_wherever_the_sample_ends(read, encoding, tmp_path):
    for shift in range(25):
        sample = "x" * shift + CHAOTIC
        assert read(stored(sample.encode(encoding), tmp_path)) == sample


@both_readers
@pytest.mark.parametrize(("content", "expected"), [(b"", ""), (b"a", "a\n"), (b"\xe9", "é\n"), (b"\xff\xfe", "")])
def test_tiny_files(read, content, expected, tmp_path):
    assert read(stored(content, tmp_path)) == expected


@both_readers
@pytest.mark.parametrize("name", ["in", "in.gz", "in.xz"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_compression_is_told_by_content_and_files_may_be_joined(read, pack, name, tmp_path):
    assert read(stored(pack(b"a,b\n") + pack(b"1,2\n"), tmp_path, name)) == "a,b\n1,2\n"


@both_readers
@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_damage_is_an_input_error(read, pack, tmp_path):
    content = pack(CHAOTIC.encode())
    for damaged in (content[:-20], content[:20] + bytes(40) + content[60:]):
        with pytest.raises(InputError, match="cut short or damaged"):
            read(stored(damaged, tmp_path))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_the_first_accent_may_come_late_and_at_the_end_of_a_chunk(encoding, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_CHUNK", 16)
    for length in range(40, 60):
        sample = "a" * length + "é\nü\n"
        assert text.read_text(stored(sample.encode(encoding), tmp_path)) == sample


def test_mixed_encodings_are_never_garbled_in_silence(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(text, "_CHUNK", 16)
    utf8, windows, plain = "é\n".encode(), "ü\n".encode("cp1252"), b"a\n" * 20
    with pytest.raises(InputError, match="line 22: not UTF-8"):
        text.read_text(stored(utf8 + plain + windows, tmp_path))
    assert streamed(stored(utf8 + windows + utf8 + b"\0\0\0\n", tmp_path)) == "é\nü\né\n\0\0\0\n"
    text.read_text(stored(windows + plain, tmp_path))
    assert not caplog.text
    text.read_text(stored(windows + plain + utf8, tmp_path))
    assert "could be UTF-8" in caplog.text


def test_a_fault_deep_in_an_rdf_file_is_named_with_its_line(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_CHUNK", 64)
    fact = "<a:é> <a:r> <a:b> .\n"
    with pytest.raises(InputError, match="line 51: not UTF-8"):
        kg.read(stored(fact.encode() * 50 + fact.encode("cp1252"), tmp_path, "in.nt"))


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_pipe_is_read_as_lines_arrive(is_packed, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    blocks = live.arriving_blocks(tmp_path / "pipe")
    assert next(blocks) == (1, "")
    packer = zlib.compressobj(wbits=31)
    joined = gzip.compress(b"a,b\n") + gzip.compress(b"1,2\n")
    flushed = packer.compress(b"3,4\n") + packer.flush(zlib.Z_SYNC_FLUSH)
    with (tmp_path / "pipe").open("wb", 0) as pipe:
        for plain, packed in (("a,b\n1,2\n", joined), ("3,4\n", flushed)):
            content = packed if is_packed else plain.encode()
            pipe.write(content[:1])
            arrived = next(blocks)[1]
            pipe.write(content[1:])
            for _ in range(50):
                if arrived != plain:
                    arrived += next(blocks)[1]
            assert arrived == plain
        pipe.write(packer.flush() if is_packed else b"")
    assert not any(block for _, block in blocks)
