import asyncio
import hashlib
import threading
import weakref
from dataclasses import replace

import pytest

from contextpilot.documents.cache import DocumentCache
from contextpilot.documents.chunks import Chunk
from contextpilot.errors import UserError
from contextpilot.settings import DocumentSettings
from contextpilot.tasks.task import DocumentRef


@pytest.fixture
def library(byte_tokenizer):
    return DocumentCache(byte_tokenizer, DocumentSettings(cached_documents=2))


@pytest.fixture
def stored(tmp_path):
    def store(text):
        path = tmp_path / f"{text}.txt"
        path.write_text(text)
        return DocumentRef(path.name, path, hashlib.sha256(text.encode()).hexdigest())

    return store


async def test_concurrent_callers_share_one_build_off_the_loop(library, stored, monkeypatch):
    threads, read = [], DocumentRef.read
    monkeypatch.setattr(DocumentRef, "read", lambda ref: threads.append(threading.current_thread()) or read(ref))
    ref = stored("one")
    documents = await asyncio.gather(*(library.open(ref) for _ in range(8)))
    assert all(document is documents[0] for document in documents)
    assert len(threads) == 1
    assert threads[0] is not threading.current_thread()


async def test_the_least_recently_used_document_is_dropped(library, stored):
    one, two, three = map(stored, ["one", "two", "three"])
    first, second = weakref.ref(await library.open(one)), weakref.ref(await library.open(two))
    await library.open(one)
    await library.open(three)
    assert await library.open(one) is first()
    assert second() is None


async def test_a_document_in_use_is_not_built_again_however_many_follow_it(library, stored):
    in_use = await library.open(stored("one"))
    for text in ("two", "three", "four"):
        await library.open(stored(text))
    assert await library.open(stored("one")) is in_use


@pytest.mark.parametrize(("kilobytes", "kept"), [(300, 3), (400, 2), (1100, 1)])
async def test_the_cache_is_bounded_by_size_but_keeps_the_newest(byte_tokenizer, stored, monkeypatch, kilobytes, kept):
    chunks = (Chunk(0, "x" * (kilobytes << 10), 0, 1, ""),)
    monkeypatch.setattr("contextpilot.documents.document.split_into_chunks", lambda *_: chunks)
    library = DocumentCache(byte_tokenizer, DocumentSettings(cached_megabytes=1), lambda *_: None)
    opened = [weakref.ref(await library.open(stored(text))) for text in "abcd"]
    library._builders.shutdown()  # A thread holds its result until it runs again.
    assert [document() is not None for document in opened] == [False] * (4 - kept) + [True] * kept


async def test_one_text_under_two_names_is_built_once(library, stored):
    ref = stored("one")
    first, second = await library.open(ref), await library.open(replace(ref, name="other.txt"))
    assert (first.name, second.name) == ("one.txt", "other.txt")
    assert first.index is second.index


async def test_a_cancelled_caller_leaves_the_build_to_the_others(library, stored):
    ref = stored("one")
    leaving, staying = (asyncio.create_task(library.open(ref)) for _ in range(2))
    await asyncio.sleep(0)
    leaving.cancel()
    assert (await staying).chunks[0].content == "one"


async def test_a_changed_or_missing_file_is_refused_until_it_is_restored(library, stored):
    ref = stored("one")
    ref.path.write_text("edited")
    with pytest.raises(UserError, match=r"one\.txt has changed"):
        await library.open(ref)
    ref.path.unlink()
    with pytest.raises(UserError, match="Cannot read the document"):
        await library.open(ref)
    assert (await library.open(stored("one"))).total_tokens == 3
