"""Policies that follow a script or a seed, and keep what they were asked."""

import asyncio
import json
import random
from collections import Counter

from contextpilot.policy.policy import Completion


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


class ScriptedPolicy:
    """`choose(request)` gives a turn: text, which gets the end token, or token ids, which are sampled as they are."""

    def __init__(self, renderer, choose):
        self._renderer = renderer
        self._choose = choose
        self.exchanges = []

    @property
    def requests(self):
        return [request for request, _ in self.exchanges]

    async def complete(self, request):
        await asyncio.sleep(0)
        turn = self._choose(request)
        if isinstance(turn, str):
            turn = [*self._renderer.codec.encode(turn), self._renderer.end_id]
        token_ids = list(turn[: request.max_tokens])
        # No two turns or tokens share these numbers, so each tells which exchange it came from.
        chance = random.Random(request.seed)
        completion = Completion(token_ids, [-chance.random() for _ in token_ids], chance.random())
        self.exchanges.append((request, completion))
        return completion

    def request_of(self, node):
        (request,) = (request for request, completion in self.exchanges if completion.entropy == node.entropy)
        return request


def in_order(*scripts):
    """Each episode follows one script, in the order in which the episodes begin."""
    waiting, assigned, taken = iter(scripts), {}, Counter()

    def choose(request):
        if request.session not in assigned:
            assigned[request.session] = next(waiting)
        taken[request.session] += 1
        return assigned[request.session][taken[request.session] - 1]

    return choose


def wander(request):
    """A plausible turn that depends on the request alone: mostly reads, with edits, mistakes and answers."""
    chance = random.Random(f"wander {request.seed}")
    if len(request.messages) == 2:
        return call("buildIndex")
    weighted = {
        call("readChunk", chunk_id=chance.randrange(4)): 6,
        call("searchEngine", keyword=chance.choice(["lantern", "harbour", "absent"])): 3,
        call("plan", strategy="Look further."): 2,
        call("plan", strategy="One.") + "\n" + call("plan", strategy="Two."): 1,
        call("note", key=chance.choice("ab"), summary=f"Fact {chance.randrange(99)}", content="Kept."): 2,
        call("deleteContext", msg_id=chance.randrange(len(request.messages))): 3,
        call("finish", answer=chance.choice("AB")): 2,
        "I give up.": 0.5,
    }
    thought = chance.choice(["", "<think>\n\n</think>\n\n", "<think>\nWhat next?\n</think>\n\n"])
    return thought + chance.choices(list(weighted), list(weighted.values()))[0]
