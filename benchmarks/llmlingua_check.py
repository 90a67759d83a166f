"""Compress with the real LLMLingua-2 model, beside the extractive back end. Prints JSON; exits 1 if a promise breaks.

OMP_NUM_THREADS=1 python benchmarks/llmlingua_check.py xquad.en.json xquad.zh.json [--against-package]
"""

import argparse
import asyncio
import json
import time
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from typing import Any

from contextpilot.clients.keys import Keys
from contextpilot.clients.usage import Usage
from contextpilot.documents.compression import Compressor, ExtractiveCompressor, make_compressor
from contextpilot.documents.compression.llmlingua import DEFAULT_MODEL, LLMLinguaCompressor
from contextpilot.documents.compression.pieces import Pieces
from contextpilot.documents.words import terms
from contextpilot.settings import Settings

Paragraph = dict[str, Any]

ODD_TEXTS = ["", " \n", "🦄🦄 🦄", "[SEP] [PAD] <|endoftext|> ##s", "\x00 \u200b \x07", "x" * 3000, '{"k":1},' * 100]
LONG_WORDS = 3000


async def checked(compressor: Compressor, text: str, percent: float) -> str:
    kept = await compressor.compress(text, percent)
    rest = iter(text)
    if not all(character in rest for character in "".join(kept.split())):
        raise SystemExit(f"Not drawn from the text: {kept!r}")
    pieces = Pieces(text)
    if len(Pieces(kept)) > pieces.budget(percent) or (len(pieces) and not kept):
        raise SystemExit(f"Not {percent}% of {len(pieces)} words: {kept!r}")
    return kept


async def answers_kept(compressor: Compressor, paragraphs: list[Paragraph], percent: float) -> float:
    """The mean share of an answer's words that the compressed paragraph still holds."""
    shares = []
    for paragraph in paragraphs:
        kept = set(terms(await checked(compressor, paragraph["context"], percent)))
        answers = (terms(question["answers"][0]["text"]) for question in paragraph["qas"])
        shares += [fmean(word in kept for word in answer) for answer in answers if answer]
    return round(fmean(shares), 2)


async def seconds_for_long_text(compressor: Compressor, paragraphs: list[Paragraph]) -> dict[str, float]:
    text = Pieces("\n\n".join(paragraph["context"] for paragraph in paragraphs))
    long_text = text.join(range(min(LONG_WORDS, len(text))))
    wall, cpu = time.perf_counter(), time.process_time()
    await checked(compressor, long_text, 10)
    return {"wall": round(time.perf_counter() - wall, 2), "cpu": round(time.process_time() - cpu, 2)}


def load_package() -> Any:
    """The authors' compressor, without the constructor that downloads a tiktoken file to count tokens with."""
    from llmlingua import PromptCompressor

    package = PromptCompressor.__new__(PromptCompressor)
    package.model_name, package.use_llmlingua2 = DEFAULT_MODEL, True
    package.load_model(DEFAULT_MODEL, "cpu", {"trust_remote_code": False})
    package.init_llmlingua2()
    package.oai_tokenizer = SimpleNamespace(encode=lambda word: [word])
    return package


async def agreement(compressor: Compressor, package: Any, paragraphs: list[Paragraph]) -> float:
    """At a rate of 30%, the mean share of the package's distinct words that the compressor keeps too."""
    shares = []
    for paragraph in paragraphs:
        theirs = set(terms(package.compress_prompt(paragraph["context"], rate=0.3)["compressed_prompt"]))
        shares.append(len(theirs & set(terms(await compressor.compress(paragraph["context"], 30)))) / len(theirs))
    return round(fmean(shares), 2)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="in the SQuAD layout")
    parser.add_argument("--articles", type=int, default=24, help="the first paragraph of this many is compressed")
    parser.add_argument("--against-package", action="store_true", help="needs `pip install llmlingua`")
    args = parser.parse_args()
    model = make_compressor(Settings.model_validate({"compression": {"backend": "llmlingua"}}), Keys(), Usage())
    assert isinstance(model, LLMLinguaCompressor)
    await model.check()
    for text in ODD_TEXTS:
        for percent in (1, 50, 100):
            await checked(model, text, percent)
    package = load_package() if args.against_package else None
    for path in args.files:
        articles = json.loads(path.read_bytes())["data"]
        firsts = [article["paragraphs"][0] for article in articles[: args.articles]]
        every = [paragraph for article in articles for paragraph in article["paragraphs"]]
        for name, compressor in (("llmlingua", model), ("extractive", ExtractiveCompressor())):
            figures = {
                "file": path.name,
                "backend": name,
                "questions": sum(len(paragraph["qas"]) for paragraph in firsts),
                "answers_kept": {percent: await answers_kept(compressor, firsts, percent) for percent in (10, 30)},
                f"seconds_for_{LONG_WORDS}_words": await seconds_for_long_text(compressor, every),
            }
            if package:
                figures["agreement"] = await agreement(compressor, package, firsts)
            print(json.dumps(figures), flush=True)
    await model.aclose()


if __name__ == "__main__":
    asyncio.run(main())
