import random

import pytest
from tokenizers import Tokenizer, decoders, models

from contextpilot.report.vocabulary import Vocabulary
from tests.support.tokenizers import renderer_for


@pytest.mark.parametrize("seed", range(5))
def test_pieces_join_to_the_tokenizers_own_decoding_of_any_ids(seed):
    """Low ids are controls and lone bytes, and high ones lie past the vocabulary."""
    tokenizer, chance = renderer_for().tokenizer.backend_tokenizer, random.Random(seed)
    size = tokenizer.get_vocab_size()
    ids = [chance.randrange(*chance.choice([(0, 300), (0, size), (size - 9, size + 9)])) for _ in range(500)]
    assert Vocabulary(tokenizer).joined(ids) == tokenizer.decode(ids, skip_special_tokens=False)


def test_a_sentencepiece_vocabulary_keeps_its_spaces_and_its_bytes():
    tokens = ["A", "▁word", "▁", "<0xC3>", "<0xA9>"]
    tokenizer = Tokenizer(models.BPE({token: number for number, token in enumerate(tokens)}, []))
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    assert Vocabulary(tokenizer).joined(range(5)) == tokenizer.decode(list(range(5))) == "A word é"
