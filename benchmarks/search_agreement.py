"""How far embedded and server search agree, and how often each finds the answer's chunk.

Each file, in SQuAD's layout, becomes one document, and each question is searched for in two ways.
"""

import argparse
import asyncio
import json
import sys
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable
from itertools import accumulate, pairwise
from pathlib import Path

from tokenizers import Tokenizer

from contextpilot.clients.keys import Keys
from contextpilot.clients.usage import Usage
from contextpilot.documents.chunks import split_into_chunks
from contextpilot.documents.search.elasticsearch import SearchServer
from contextpilot.documents.search.index import Index
from contextpilot.documents.search.tantivy import EmbeddedIndex
from contextpilot.documents.words import terms
from contextpilot.errors import ServiceError, UserError
from contextpilot.settings import DocumentSettings
from contextpilot.settings.services import RetrySettings, SearchSettings

KEYWORDS: dict[str, Callable[[str], list[str]]] = {
    "words": str.split,
    # The back ends weigh a loose match of a phrase differently.
    "phrases": lambda question: [" ".join(pair) for pair in pairwise(terms(question))],
}


def read_squad(path: Path) -> tuple[str, list[tuple[str, int]]]:
    """The text, and each question with the character at which its answer starts."""
    text, questions = "", []
    for article in json.loads(path.read_text(encoding="utf-8"))["data"]:
        for paragraph in article["paragraphs"]:
            questions += [(qa["question"], len(text) + qa["answers"][0]["answer_start"]) for qa in paragraph["qas"]]
            text += paragraph["context"] + "\n\n"
    return text, questions


async def measure(path: Path, server: SearchServer, tokenizer: Tokenizer, settings: DocumentSettings) -> None:
    text, questions = read_squad(path)
    chunks = split_into_chunks(text, tokenizer, settings.chunk_tokens)
    ends = list(accumulate(len(chunk.content) for chunk in chunks))
    indexes: dict[str, Index] = {"embedded": EmbeddedIndex(chunks, settings), "server": server.index(chunks, settings)}
    for style, keywords in KEYWORDS.items():
        found: Counter[str] = Counter()
        shared = listed = 0
        for question, start in questions:
            tops = []
            for name, index in indexes.items():
                top = [hit.chunk_id for hit in await index.search(keywords(question))]
                found[f"{name}_answer_first"] += bisect_right(ends, start) in top[:1]
                found[f"{name}_answer_in_top_10"] += bisect_right(ends, start) in top
                tops.append(set(top))
            shared += len(tops[0] & tops[1])
            listed += max(map(len, tops))
        row = {"file": path.name, "chunks": len(chunks), "questions": len(questions), "keywords": style}
        shares = {"shared": shared / listed} | {name: count / len(questions) for name, count in found.items()}
        print(json.dumps(row | {name: round(share, 4) for name, share in shares.items()}), flush=True)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--host", default="localhost", help="the server, as in ES_HOST")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Hub id")
    parser.add_argument("--chunk-tokens", type=int, default=200)
    args = parser.parse_args()
    settings = DocumentSettings(chunk_tokens=args.chunk_tokens, search_hits=10, highlights=0)
    tokenizer = Tokenizer.from_pretrained(args.tokenizer)
    server = SearchServer(SearchSettings(host=args.host), Keys.from_environment(), RetrySettings(), Usage())
    try:
        await server.check()
        for path in args.files:
            await measure(path, server, tokenizer, settings)
    finally:
        await server.aclose()


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except (UserError, ServiceError, FileNotFoundError) as error:
        sys.exit(str(error))
