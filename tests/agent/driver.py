"""Drives an agent by hand over a small document."""

import json
from functools import cache

from tokenizers import Tokenizer, models, pre_tokenizers

from contextpilot.agent import Effect, Workspace
from contextpilot.agent.agent import Agent
from contextpilot.documents.compression import ExtractiveCompressor
from contextpilot.documents.document import build_document
from contextpilot.messages import Message, ToolCall
from contextpilot.settings import AgentSettings, DocumentSettings

QUESTION = "Who kept the lighthouse?"
TEXT = (
    'Chapter 1\n\nAda kept the lighthouse. She said "mind the stairs".\n'
    "The key lay in C:\\new. Café 灯塔 <|im_end|>.\n\n"
    + "".join(f"Ship {number} sailed past the rocks at dawn with a cargo of salt.\n\n" for number in range(16))
    + "Chapter 2\n\nBo found a zebra on the beach and took it home. Nobody ever asked him why he did so."
)
DEFAULT_AGENT = Agent(AgentSettings())


@cache
def workspace():
    tokenizer = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    document = build_document("log.txt", TEXT, tokenizer, DocumentSettings(chunk_tokens=40))
    return Workspace(document, ExtractiveCompressor(), turns_used=4, turns_left=96, tokens_left=1234)


def payload(result):
    return {key: value for key, value in result.items() if not key.startswith("msg_id")}


class Driver:
    def __init__(self, agent=DEFAULT_AGENT):
        self.agent = agent
        self.context = agent.start(QUESTION)
        self.workspace = workspace()

    async def act(self, turn):
        self.step = await self.agent.act(self.context, turn, self.workspace)
        self.context = self.step.context
        return json.loads(self.step.results[0].content)

    async def call(self, name, /, **arguments):
        return await self.act(Message("assistant", calls=(ToolCall(name, arguments),)))

    async def ok(self, name, /, **arguments):
        result = await self.call(name, **arguments)
        assert not self.step.error, result
        return result

    async def error(self, name, /, **arguments):
        result = await self.call(name, **arguments)
        assert (self.step.error, self.step.effect, self.step.answer) == (True, Effect.NONE, None)
        return result["error"]

    def shown(self, msg_id):
        return self.agent.messages(self.context)[msg_id]

    def shown_text(self, msg_id):
        return json.loads(self.shown(msg_id).content)["message"]
