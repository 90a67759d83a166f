import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from contextpilot.rendering.codec import Codec


@pytest.fixture(scope="session")
def byte_tokenizer():
    """One token a byte: positions are easy to count, and every non-ASCII character spans several tokens."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({symbol: number for number, symbol in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return tokenizer


@pytest.fixture(scope="session")
def smol_tokenizer():
    return Codec(Tokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")).plain
