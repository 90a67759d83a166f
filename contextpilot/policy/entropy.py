"""The uncertainty of a turn, measured the same way for every back end."""

import math
from collections.abc import Iterable
from itertools import islice

LEADING_TOKENS = 20
TOP_LOGPROBS = 10


def turn_entropy(alternatives: Iterable[Iterable[float]], vocabulary_size: int) -> float:
    """Sum -p ln p over the likeliest tokens at each leading position, not renormalised, over ln(vocabulary size)."""
    total = 0.0
    for logprobs in islice(alternatives, LEADING_TOKENS):
        likeliest = sorted(logprobs, reverse=True)[:TOP_LOGPROBS]
        # Top-p and top-k leave -inf, whose p ln p is 0 but computes as NaN.
        total -= sum(math.exp(logprob) * logprob for logprob in likeliest if logprob > -math.inf)
    return total / math.log(vocabulary_size)
