import contextlib
import hashlib
import json
import os
import random

import pytest

from contextpilot.documents.headings import find_headings
from contextpilot.errors import UserError
from contextpilot.tasks import contents, limits
from contextpilot.tasks.convert import convert
from contextpilot.tasks.extract import pdf_text
from contextpilot.tasks.extract.documents import read_document
from tests.support.tasks import read_tasks
from tests.tasks.extract.pdfs import PICTURE, lines, pdf

TEXT = "# Café 灯塔\n\nTwo\nlines.\n"
BOOK = pdf(lines("The café by the light-", "house is tall.", "It is old."), lines("Page two."))
BOOK_TEXT = "The café by the lighthouse is tall.\nIt is old.\n\nPage two."


@pytest.fixture
def read(tmp_path):
    def run(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_document(tmp_path / name)

    return run


def thin_rows(folder, *names):
    rows = [{"question": f"Q{place}?", "answer": "A", "document_path": name} for place, name in enumerate(names)]
    (folder / "t.json").write_text(json.dumps(rows))
    return folder / "t.json"


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_text_is_the_same_however_it_was_saved(read, tmp_path, encoding, end):
    assert read("a.md", f"\ufeff{TEXT}".replace("\n", end).encode(encoding)) == TEXT
    (task,) = read_tasks(thin_rows(tmp_path, "a.md"), tmp_path / "store")
    assert (task.document.read(), task.document.digest) == (TEXT, hashlib.sha256(TEXT.encode()).hexdigest())
    assert (tmp_path / "store").exists() == (end != "\n")


def test_a_page_keeps_its_text_and_structure_and_loses_its_code(read):
    text = read(
        "a.HTML",
        """<title>Tab</title><style>p {}</style><script>x = "<p>"</script><!-- note -->
        <h2>The <i>Light</i></h2><p>Oil&nbsp;&amp; <a href="/x">wick</a>s,
        10<sup>3</sup><br>a_b <img alt="a lamp" src="data:,x"><p hidden>Unseen<ul><li>one<li><p>two</ul>
        <table><tr><th>k<th>v<tr><td>1 <td> 2</table><pre>x  y\n z</pre><form>Last</form>""",
    )
    assert text.split("\n\n") == [
        *("## The Light", "Oil & wicks, 10^3\na_b [a lamp]", "- one", "- two", "k | v\n1 | 2", "x  y\n z", "Last")
    ]
    assert [title for _, title in find_headings(text)] == ["The Light"]


def test_no_text_is_lost_below_thousands_of_unclosed_tags(read):
    assert read("a.html", "<font>x<br>" * 3000 + "End").split() == ["x"] * 3000 + ["End"]


@pytest.mark.parametrize(
    ("declared", "saved", "text"),
    [("ISO-8859-1", "cp1252", "“café”"), ("gb2312", "gbk", "灯塔"), ("gb2312", "utf-8", "灯塔"), ("x", "utf-16", "é")],
)
def test_a_page_may_declare_its_encoding(read, declared, saved, text):
    assert read("page", f'<!DOCTYPE html><meta charset="{declared}"><p>{text}'.encode(saved)) == text


def test_markup_in_a_text_file_stays(read):
    assert read("a.md", "<html> is a tag.") == "<html> is a tag."


@pytest.mark.parametrize("name", ["a.pdf", "download"])
def test_a_pdf_gives_its_pages_with_broken_words_joined(read, name):
    assert read(name, BOOK) == BOOK_TEXT


def test_scanned_pages_among_others_are_named(read, monkeypatch):
    told = []
    monkeypatch.setattr(pdf_text.logger, "warning", lambda message, *values: told.append(message % values))
    assert read("a.pdf", pdf(lines("Cover."), PICTURE, b"", PICTURE)) == "Cover."
    assert len(told) == 1 and told[0].endswith("left out (2): 2, 4.")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("scan.pdf", pdf(PICTURE), "no text.*OCR"),
        ("locked.pdf", pdf(lines("Secret."), locked=True), "encrypted"),
        ("cut.pdf", BOOK[:200], "damaged"),
        ("login.pdf", b"<html>Sign in", "not a PDF"),
        ("empty.pdf", b"", "is empty"),
        ("blank.txt", b"\xef\xbb\xbf \r\n", "is empty"),
        ("app.html", b"<script>draw()</script>", "has no text"),
        ("odd.html", b"<meta charset=klingon>\xe9", "'klingon' is unknown"),
        ("a.docx", b"PK\x03\x04rest", "zip archive"),
        ("a.rtf", b"{\\rtf1 text}", "RTF"),
        ("a.bin", b"\x7fELF\0\0", "binary file"),
        ("ansi.txt", b"One.\nCaf\xe9.", r"not UTF-8.*line 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_gives_no_text_is_named_with_its_cause(read, tmp_path, name, content, cause):
    with pytest.raises(UserError, match=f"{name}.*{cause}"):
        read(name, content)
    with pytest.raises(UserError, match=f"row 1: .*{name}.*{cause}"):
        read_tasks(thin_rows(tmp_path, name), tmp_path)


@pytest.mark.parametrize(("name", "whole"), [("a.pdf", BOOK), ("a.html", b"<table><tr><td><b>x</b><pre>y</table>")])
def test_damage_gives_text_or_a_message(read, name, whole):
    chance, texts = random.Random(0), []
    for _ in range(100):
        start = chance.randrange(len(whole))
        with contextlib.suppress(UserError):
            texts.append(read(name, whole[:start] + bytes([chance.randrange(256)]) + whole[start + 5 :]))
    assert texts and all(text.strip().encode() for text in texts)


def test_a_thin_row_takes_a_pdf_whose_text_is_stored(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/book.pdf").write_bytes(BOOK)
    source = thin_rows(tmp_path, "docs/book.pdf", " docs\\book.pdf ")
    convert(source, tmp_path / "out.parquet")
    first, second = read_tasks(source, tmp_path / "store")
    assert first.document == second.document
    assert (first.document.name, first.document.read()) == ("book.pdf", BOOK_TEXT)
    assert read_tasks(tmp_path / "out.parquet", tmp_path)[0].document.digest == first.document.digest


def test_rows_that_share_files_read_each_once_in_any_order(tmp_path, monkeypatch):
    loaded, load = [], contents.load_document
    monkeypatch.setattr(contents, "load_document", lambda path: loaded.append(path.name) or load(path))
    names = [f"{number}.html" for number in range(5)]
    for name in names:
        (tmp_path / name).write_text(name)
    tasks = read_tasks(thin_rows(tmp_path, *names * 3), tmp_path / "store")
    assert [task.document.read() for task in tasks] == names * 3
    assert loaded == names


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    (tmp_path / "huge.txt").touch()
    os.truncate(tmp_path / "huge.txt", 1 << 40)
    with pytest.raises(UserError, match="limit of 500,000,000 bytes"):
        read_document(tmp_path / "huge.txt")


def test_the_limits_on_length_and_nesting(read, monkeypatch):
    with pytest.raises(UserError, match="limit of 10,000 elements"):
        read("deep.html", "<div>" * 1_000_000)
    monkeypatch.setattr(limits, "DOCUMENT_CHARS", 10)
    assert read("fits.txt", "é" * 10) == "é" * 10
    for name, content in [("a.txt", "x" * 11), ("a.html", "<p>" + "x" * 11), ("a.pdf", BOOK)]:
        with pytest.raises(UserError, match="limit of 10 characters"):
            read(name, content)


def test_a_row_stays_on_one_line_unless_its_table_lays_out_the_page(read):
    assert (
        read("a.html", "<table><tr><td><p>Olme</p><td><div>12</div><tr><td>Vesk<br>Bay<td>7")
        == "Olme | 12\nVesk Bay | 7"
    )
    assert read("a.html", "<table><tr><td><h1>Ports</h1><p>Olme<td>Menu").startswith("# Ports\n\nOlme")


@pytest.mark.parametrize(
    ("start", "end", "word"),
    [
        ("Tolland-", "Brisa", "Tolland-Brisa"),
        ("state-of-the-", "art", "state-of-the-art"),
        ("re-", "cover", "re-cover"),
        ("oil-", "fed", "oil-fed"),
        ("harbour-", "side", "harbourside"),
        ("con-", "text", "context"),
    ],
)
def test_a_compound_that_breaks_at_a_lines_end_keeps_its_hyphen(read, start, end, word):
    other_words = "Oil-fed, re-cover, harbour side, harbourside."
    assert read("a.pdf", pdf(lines(f"The {start}", f"{end} one.", other_words))) == f"The {word} one.\n{other_words}"
