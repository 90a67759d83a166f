import pytest

from contextpilot.errors import UserError
from contextpilot.tasks.ids import read_ids

IDS = ["a#1", "../é b", "7"]
CLEAN = "a#1\n../é b\n7\n"


@pytest.fixture
def read(tmp_path):
    def run(content):
        (tmp_path / "ids.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_ids(tmp_path / "ids.txt")

    return run


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r"),
        f"\ufeff{CLEAN}" * 2,
        '# Shard 1\n\n  a#1\t# hard\n"../é b"\xa0\n  # 6\n7',
        '[\n "a#1",\n "../é b",\n 7\n]\n',
    ],
)
def test_a_list_as_people_save_it(read, content):
    assert read(content) == IDS


@pytest.mark.parametrize(("content", "ids"), [("", []), ("# none\n\n", []), ("[]", []), ("[x]\n[2]b", ["[x]", "[2]b"])])
def test_empty_lists_and_ids_in_brackets(read, content, ids):
    assert read(content) == ids


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("cp1252"), "not UTF-8.*line 2"),
        (b"ab\0", "null bytes"),
        ('["a", "b"', "starts as a JSON array"),
        ('["a", null]', "item 2"),
    ],
)
def test_a_bad_list_is_named(read, content, cause):
    with pytest.raises(UserError, match=rf"ids\.txt.*{cause}"):
        read(content)
