"""A small file of passage QA in SQuAD's layout: each paragraph names the keeper of one lighthouse."""

import json
import random

_SYLLABLES = ["ba", "ke", "li", "mo", "nu", "ra", "so", "ti", "va", "zu"]


def write_squad(path, articles=6, paragraphs=5, seed=0):
    """Returns each question's paragraph, by the question."""
    chance = random.Random(seed)
    numbers = iter(chance.sample(range(1000, 10000), 3 * articles * paragraphs))

    def name():
        return "".join(_SYLLABLES[int(digit)] for digit in str(next(numbers))).title()

    data, evidence = [], {}
    for _ in range(articles):
        data.append({"title": name(), "paragraphs": []})
        for _ in range(paragraphs):
            place, keeper = name(), name()
            text = f"The lighthouse of {place} is kept by {keeper}.{' Ships pass at night.' * chance.randrange(1, 4)}"
            question = f"Who keeps the lighthouse of {place}?"
            qas = [{"id": place, "question": question, "answers": [{"text": keeper}, {"text": f"by {keeper}"}]}]
            data[-1]["paragraphs"].append({"context": text, "qas": qas})
            evidence[question] = text
    path.write_text(json.dumps({"data": data}))
    return evidence
