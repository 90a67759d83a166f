"""How often search finds the answer's chunk, and how far the embedded index and a server agree.

Each file, in SQuAD's layout, becomes one document. Each question goes whole to the agent's searchEngine tool, with the
word fallback on and off.
"""

import argparse
import asyncio
import json
import sys
from bisect import bisect_right
from collections import Counter
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from contextpilot.agent import Workspace
from contextpilot.agent.agent import Agent
from contextpilot.clients.keys import Keys
from contextpilot.clients.usage import Usage
from contextpilot.documents.compression import ExtractiveCompressor
from contextpilot.documents.document import Document, build_document
from contextpilot.documents.search.elasticsearch import SearchServer
from contextpilot.errors import ServiceError, UserError
from contextpilot.messages import Message, ToolCall
from contextpilot.rendering.codec import Codec
from contextpilot.settings import AgentSettings, DocumentSettings
from contextpilot.settings.services import RetrySettings, SearchSettings


def read_squad(path: Path) -> tuple[str, list[tuple[str, int]]]:
    """Return the text, and each question with the character at which its answer starts."""
    text, questions = "", []
    for article in json.loads(path.read_text(encoding="utf-8"))["data"]:
        for paragraph in article["paragraphs"]:
            questions += [(qa["question"], len(text) + qa["answers"][0]["answer_start"]) for qa in paragraph["qas"]]
            text += paragraph["context"] + "\n\n"
    return text, questions


async def search(agent: Agent, document: Document, question: str) -> dict[str, Any]:
    """Return the result that a model would read."""
    workspace = Workspace(document, ExtractiveCompressor(), turns_used=1, turns_left=1, tokens_left=1)
    turn = Message("assistant", calls=(ToolCall("searchEngine", {"keyword": question}),))
    step = await agent.act(replace(agent.start(question), indexed=True), turn, workspace)
    return json.loads(step.results[0].content)


async def measure(path: Path, server: SearchServer, tokenizer: Tokenizer, settings: DocumentSettings) -> None:
    text, questions = read_squad(path)
    agent = Agent(AgentSettings())
    embedded = build_document(path.name, text, tokenizer, settings)
    documents = {"embedded": embedded, "server": replace(embedded, index=server.index(embedded.chunks, settings))}
    ends = list(accumulate(len(chunk.content) for chunk in embedded.chunks))
    counts: Counter[str] = Counter()
    for question, start in questions:
        answer = bisect_right(ends, start)
        outcomes = []
        for name, document in documents.items():
            result = await search(agent, document, question)
            top = [hit["chunk_id"] for hit in result["retrieved_chunks"]]
            counts[f"{name}_no_hit"] += not top
            counts[f"{name}_answer_first"] += answer in top[:1]
            counts[f"{name}_answer_in_top_10"] += answer in top
            outcomes.append((set(top), result.get("message")))
        counts["same_chunks_and_message"] += outcomes[0] == outcomes[1]
    row = {"file": path.name, "chunks": len(ends), "questions": len(questions), "word_fallback": settings.word_fallback}
    print(json.dumps(row | {name: round(count / len(questions), 4) for name, count in counts.items()}), flush=True)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--host", default="localhost", help="the server, as in ES_HOST")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Hub id")
    parser.add_argument("--chunk-tokens", type=int, default=256)
    args = parser.parse_args()
    tokenizer = Codec(Tokenizer.from_pretrained(args.tokenizer)).plain
    server = SearchServer(SearchSettings(host=args.host), Keys.from_environment(), RetrySettings(attempts=3), Usage())
    try:
        await server.check()
        for word_fallback in (True, False):
            # Highlights take most of the time, and change no rank.
            settings = DocumentSettings(chunk_tokens=args.chunk_tokens, word_fallback=word_fallback, highlights=0)
            for path in args.files:
                await measure(path, server, tokenizer, settings)
    finally:
        await server.aclose()


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except (UserError, ServiceError, FileNotFoundError) as error:
        sys.exit(str(error))
