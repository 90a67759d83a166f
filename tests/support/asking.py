"""A scripted chat model for `ask`, and a document for it to read."""

import contextlib
import os
import tempfile

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from tests.support.openai_server import OpenAIServer, tool_call

FACT = "The lantern is kept by Ottoline."
QUESTION = "Who keeps the lantern?"
QUICK_RETRIES = ("contextpilot.retry.attempts=1",)


def reader(request):
    """Answers with the last word of what it has read, so the answer shows that the document got through."""
    if request.turn < 2:
        return [tool_call("buildIndex"), tool_call("readChunk", chunk_id=0)][request.turn]
    return tool_call("finish", answer=request.prompt.partition("kept by ")[2].partition(".")[0])


def byte_tokenizer(**options):
    """Quick to load, and shares no token with a real model's."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({piece: number for number, piece in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|im_end|>", **options)


@contextlib.contextmanager
def policy_server(respond=reader):
    with OpenAIServer(respond) as server, tempfile.TemporaryDirectory() as tokenizer:
        byte_tokenizer().save_pretrained(tokenizer)
        os.environ.update(POLICY_BASE_URL=server.url, POLICY_MODEL=server.model, TOKENIZER_PATH=tokenizer)
        yield server
