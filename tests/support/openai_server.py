"""An OpenAI-compatible server on loopback, scripted by a callback.

    with OpenAIServer(honest_judge, key="k") as server:
        settings = JudgeSettings(base_url=server.url, model=server.model)

The callback gets a `Request`, in that request's own thread, and returns a chat's text, a list of vectors, or a `Reply`:
`tool_call("finish", answer="A")` for a policy's chat, and `sampled(token_ids)` for vLLM's /v1/completions.
"""

import contextlib
import json
import random
import re
import threading
import zlib
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from contextpilot.grading.exact import matches_exactly
from contextpilot.policy.policy import PROBE_QUESTION


@dataclass(frozen=True)
class Request:
    path: str
    headers: dict
    """With names in lower case."""
    body: dict

    @property
    def prompt(self):
        return self.body["messages"][-1]["content"]

    @property
    def question(self):
        """The first user message, with the blocks of stored keys that follow the question."""
        return next(message["content"] for message in self.body["messages"] if message["role"] == "user")

    @property
    def turn(self):
        """How many turns the agent has taken."""
        return sum(message["role"] == "assistant" for message in self.body["messages"])

    @property
    def is_probe(self):
        """Whether it is the preflight's request of the policy."""
        return "messages" in self.body and self.question == PROBE_QUESTION


@dataclass(frozen=True)
class Reply:
    body: object = ""
    """Text is sent as it is, and anything else as JSON."""
    status: int = 200
    headers: dict = field(default_factory=dict)
    delivery: str = "whole"
    """Or `hang` (nothing, for ever), `drip` (a space at a time, for ever) or `drop` (the connection closes)."""


def completion(content, finish_reason="stop", **fields):
    """`fields` are more of the message's, such as `reasoning_content`."""
    message = {"role": "assistant", "content": content, **fields}
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    return Reply({"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 3}})


def tool_calls(*calls, content=None, finish_reason="tool_calls", **fields):
    """Each call is a name and its `arguments` field, which is sent as it is."""
    listed = [
        {"id": f"id-{number}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for number, (name, arguments) in enumerate(calls)
    ]
    return completion(content, finish_reason, tool_calls=listed, **fields)


def tool_call(name, /, **arguments):
    return tool_calls((name, json.dumps(arguments)))


def sampled(token_ids, finish_reason="stop", logprob=-0.5):
    """vLLM's reply to a prompt of token ids. Each token has one alternative, as likely as itself."""
    names = [f"token_id:{token_id}" for token_id in token_ids]
    top = [{name: logprob, f"{name}0": logprob} for name in names]
    logprobs = {"tokens": names, "token_logprobs": [logprob] * len(names), "top_logprobs": top}
    choice = {"index": 0, "text": "", "token_ids": list(token_ids), "logprobs": logprobs}
    usage = {"prompt_tokens": 10, "completion_tokens": len(names)}
    return Reply({"model": "any", "choices": [choice | {"finish_reason": finish_reason}], "usage": usage})


def embeddings(vectors):
    data = [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]
    return Reply({"data": data, "usage": {"prompt_tokens": len(data)}})


def error(status, message, **fields):
    return Reply({"error": {"message": message, **fields}}, status)


def rate_limit(retry_after=0):
    return Reply({"error": {"message": "Slow down."}}, 429, {"Retry-After": str(retry_after)})


SERVER_ERROR = error(500, "Something broke.")
HANG = Reply(delivery="hang")
DRIP = Reply(delivery="drip")
DROP = Reply(delivery="drop")
NULL_CONTENT = completion(None)
NO_VERDICT = completion("It is hard to say.")
JUDGE_FAULTS = (rate_limit(), SERVER_ERROR, HANG, NULL_CONTENT, NO_VERDICT)


def judged_case(request):
    """The question, truth and answer in the shipped judge prompt."""
    labels = ("Question", "Reference answer", "Candidate answer")
    return tuple(json.loads(re.search(rf"^{label}: (.*)$", request.prompt, re.M)[1]) for label in labels)


def honest_judge(request):
    _, truth, answer = judged_case(request)
    return rf"I compared them. \boxed{{{matches_exactly(truth, answer)}}}"


def word_vectors(request):
    """Embeddings that are close where texts share words."""
    slots = [[zlib.crc32(word.encode()) % 64 for word in text.lower().split()] for text in request.body["input"]]
    return [[float(used.count(slot)) for slot in range(64)] for used in slots]


def in_turn(*steps):
    """A callback that takes each step once, and the last from then on. A step is a reply or a callback."""
    left, lock = list(steps), threading.Lock()

    def respond(request):
        with lock:
            step = left.pop(0) if len(left) > 1 else left[0]
        return step(request) if callable(step) else step

    return respond


def flaky(respond, share, faults=JUDGE_FAULTS, seed=0):
    """`respond`, but for a share of the requests, which get one of the faults."""
    chance = random.Random(seed)
    return lambda request: chance.choice(faults) if chance.random() < share else respond(request)


class OpenAIServer(ThreadingHTTPServer):
    """`respond`, `key` and `model` may be changed while it runs. `requests` has them all, the refused ones too."""

    request_queue_size = 256

    def __init__(self, respond=honest_judge, *, key=None, model="test-model", window=None, address=("127.0.0.1", 0)):
        """`window` is the `max_model_len` that /v1/models tells, as vLLM does. That path is not in `requests`."""
        super().__init__(address, _Handler)
        self.respond, self.key, self.model, self.window = respond, key, model, window
        self.url = f"http://{address[0]}:{self.server_port}/v1"
        self.requests = []
        self.stopping = threading.Event()
        self._bugs = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self.shutdown()
        self.server_close()
        if self._bugs:
            raise self._bugs[0]

    def reply_to(self, request):
        self.requests.append(request)
        if request.path not in ("/v1/chat/completions", "/v1/completions", "/v1/embeddings"):
            return Reply({"detail": "Not Found"}, 404)
        if self.key and (given := request.headers.get("authorization")) != f"Bearer {self.key}":
            return error(401, f"Incorrect API key provided: {given}", code="invalid_api_key")
        if request.body["model"] != self.model:
            return error(404, f"The model `{request.body['model']}` does not exist.", code="model_not_found")
        if problem := _unpaired_call(request.body.get("messages", ())):
            return error(400, problem, param="messages")
        try:
            reply = self.respond(request)
        except Exception as bug:
            # The client would take it for an outage, and the test might pass.
            self._bugs.append(bug)
            raise
        if isinstance(reply, Reply):
            return reply
        return completion(reply) if isinstance(reply, str) else embeddings(reply)


def _unpaired_call(messages):
    """OpenAI's rule: the tool messages that follow a turn answer each of its calls, and nothing else."""
    open_ids = []
    for message in (*messages, {"role": "end"}):
        if message["role"] == "tool":
            if message.get("tool_call_id") not in open_ids:
                return "A tool message answers no call."
            open_ids.remove(message["tool_call_id"])
        elif open_ids:
            return f"No tool message answers {open_ids}."
        else:
            open_ids = [call["id"] for call in message.get("tool_calls", ())]
    return None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        listing = {"data": [{"id": self.server.model, "max_model_len": self.server.window}]}
        self._send(Reply(listing) if self.path == "/v1/models" else Reply({"detail": "Not Found"}, 404))

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        if len(body := self.rfile.read(length)) < length or self.server.stopping.is_set():
            return self._send(DROP)
        headers = {name.lower(): value for name, value in self.headers.items()}
        return self._send(self.server.reply_to(Request(self.path, headers, json.loads(body))))

    def _send(self, reply):
        self.close_connection |= reply.delivery != "whole"
        if reply.delivery == "hang":
            self.server.stopping.wait()
        if reply.delivery in ("hang", "drop"):
            return
        is_text = isinstance(reply.body, str)
        body = (reply.body if is_text else json.dumps(reply.body)).encode()
        self.send_response(reply.status)
        for name, value in {"Content-Type": "text/html" if is_text else "application/json", **reply.headers}.items():
            self.send_header(name, value)
        if reply.delivery == "whole":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        while reply.delivery == "drip" and not self.server.stopping.wait(0.01):
            self.wfile.write(b" ")
        self.wfile.write(body)

    def log_message(self, *_):
        pass
