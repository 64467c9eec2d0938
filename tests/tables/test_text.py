"""Unpacking and decoding, of files and of streams."""

import bz2
import gzip
import lzma
import zlib

import pytest
from named_pipes import make_pipe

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
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-32"])
def test_every_promised_encoding(read, encoding, tmp_path):
    for sample in TEXTS:
        for end in ("\n", "\r\n", "\r"):
            assert read(stored(sample.replace("\n", end).encode(encoding), tmp_path)) == sample


@both_readers
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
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


@both_readers
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_symbols_do_not_mislead(read, encoding, tmp_path):
    for sample in (
        "a\t£5\t¥7\n",
        "x\t→∑\t§\n",
        "€3,€3,€3\n",
        "±|±|±\n",
        "北京;b;上海;c\n",
        "😀 😀 😀\n",
        "NESTLÉ®,NESTLÉ®\n" * 9,
    ):
        assert read(stored(sample.encode(encoding), tmp_path)) == sample


@both_readers
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_either_byte_order_is_read_with_a_mark_and_refused_without(read, encoding, tmp_path):
    for sample in (CHAOTIC, "😀,é\n" * 20, "a,b,c\n" * 20):
        assert read(stored(f"\ufeff{sample}".encode(encoding), tmp_path)) == sample
        with pytest.raises(InputError, match=r"is not (a )?text"):
            read(stored(sample.encode(encoding), tmp_path))


def test_any_first_character_shows_the_encoding():
    windows = bytes(range(0x80, 0x100)).decode("cp1252", "ignore")
    for character in [*windows, "ÿþ"]:
        assert text.detect_encoding(f"a{character}b".encode("cp1252")) == "cp1252"
    for character in [*windows, *map(chr, range(0x80, 0xD000, 17)), "😀"]:
        assert text.detect_encoding(f"a{character}b".encode()) == "utf_8"


@both_readers
def test_a_mark_is_enough_where_no_byte_is_zero(read, tmp_path):
    sample = "😀北京" * 200 + "\n"
    assert read(stored(sample.encode("utf-16"), tmp_path)) == sample


@both_readers
@pytest.mark.parametrize(
    "content", [bytes(999), b"\x89PNG\r\n" + bytes(20) + b"\x81" * 600, "a,b,c\n".encode("utf-32-le") * 9]
)
def test_what_is_not_text_is_refused(read, content, tmp_path):
    with pytest.raises(InputError, match=r"is not (a )?text"):
        read(stored(content, tmp_path))


@pytest.mark.parametrize("chunk", [16, 2**20])
@pytest.mark.parametrize(
    ("encoding", "stray", "name"),
    [("utf-8", b"\xfc\n", "UTF-8"), ("cp1252", b"\x81\n", "Windows-1252"), ("utf-16", b"\0\xdc\n\0", "UTF-16")],
)
def test_a_stray_byte_is_an_error_with_its_line(encoding, stray, name, chunk, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_CHUNK", chunk)
    plain = "a\n" * 20
    content = f"{plain}é\n{plain}".encode(encoding) + stray
    with pytest.raises(InputError, match=f"line 42: not {name}.*Save it as UTF-8"):
        text.read_text(stored(content, tmp_path))


def test_each_line_of_a_stream_has_its_own_encoding(tmp_path):
    utf8 = "é\n".encode()
    windows = "ü\n".encode("cp1252")
    assert streamed(stored(utf8 + windows + utf8 + b"\0\0\0\n", tmp_path)) == "é\nü\né\n\0\0\0\n"
    assert streamed(stored(windows + utf8 + b"\x81\n", tmp_path)) == "ü\né\n\ufffd\n"


def test_a_fault_deep_in_an_rdf_file_is_named_with_its_line(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_CHUNK", 64)
    fact = "<a:é> <a:r> <a:b> .\n"
    with pytest.raises(InputError, match="line 51: not UTF-8"):
        kg.read(stored(fact.encode() * 50 + fact.encode("cp1252"), tmp_path, "in.nt"))


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_pipe_is_read_as_lines_arrive(is_packed, tmp_path):
    make_pipe(tmp_path / "pipe")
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
