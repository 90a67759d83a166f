"""LLMLingua-2's model, on the CPU. Importing this imports torch."""

from bisect import bisect_right
from collections.abc import Iterator

import torch
from transformers import AutoModelForTokenClassification, AutoTokenizer

from contextpilot.clients.retry import TryAgain
from contextpilot.documents.boundaries import SENTENCE_END
from contextpilot.documents.tokens import Offsets
from contextpilot.errors import UserError

_TRAINED_WINDOW = 512
_KEEP_LABEL = 1


class Classifier:
    def __init__(self, name: str) -> None:
        try:
            tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            self._model, loading = AutoModelForTokenClassification.from_pretrained(
                name, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
            )
        except Exception as error:  # The hub, safetensors and transformers each raise their own kinds.
            raise UserError(f"Cannot load compression.model {name}: {' '.join(str(error).split())}") from error
        self._first, self._last = tokenizer.cls_token_id, tokenizer.sep_token_id
        # Transformers would fill a missing head with random weights.
        if loading["missing_keys"] or self._model.config.num_labels != 2 or None in (self._first, self._last):
            raise UserError(f"compression.model {name} is not an LLMLingua-2 model: a trained two-label classifier.")
        self._window = min(_TRAINED_WINDOW, self._model.config.max_position_embeddings) - 2
        self._tokenizer = tokenizer.backend_tokenizer
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True  # "[SEP]" in a text is text.

    def keep_probabilities(self, text: str) -> Iterator[tuple[Offsets, float]]:
        """Yield each token's characters, and the probability that it should be kept."""
        # `encode` would hold the GIL, and so stall the event loop from another thread.
        (encoding,) = self._tokenizer.encode_batch([text], add_special_tokens=False)
        ids, spans = encoding.ids, encoding.offsets
        for window in _windows(text, spans, self._window):
            yield from zip(spans[window], self._classify(ids[window]), strict=True)

    def _classify(self, ids: list[int]) -> list[float]:
        try:
            with torch.inference_mode():
                logits = self._model(input_ids=torch.tensor([[self._first, *ids, self._last]])).logits[0, 1:-1]
        except (RuntimeError, MemoryError) as error:  # Torch reports a lack of memory as the former.
            raise TryAgain(f"the model raised {error!r}") from None
        if not logits.isfinite().all():
            raise TryAgain("the model's scores are not numbers")
        return logits.softmax(-1)[:, _KEEP_LABEL].tolist()


def _windows(text: str, spans: list[Offsets], size: int) -> Iterator[slice]:
    """Yield runs of at most `size` tokens, each ending with a sentence if one ends in it."""
    ends = [end for _, end in spans]
    cuts = [0, *(bisect_right(ends, found.start("gap")) for found in SENTENCE_END.finditer(text)), len(spans)]
    start = 0
    while start < len(spans):
        cut = cuts[bisect_right(cuts, start + size) - 1]
        end = cut if cut > start else start + size
        yield slice(start, end)
        start = end
