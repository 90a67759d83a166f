"""An OpenAI-compatible server on loopback, scripted by a callback.

    with OpenAIServer(honest_judge, key="k") as server:
        settings = JudgeSettings(base_url=server.url, model=server.model)

The callback gets a `Request`, in that request's own thread, and returns a chat's text, a list of vectors, or a `Reply`.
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


@dataclass(frozen=True)
class Request:
    path: str
    headers: dict
    """With names in lower case."""
    body: dict

    @property
    def prompt(self):
        return self.body["messages"][-1]["content"]


@dataclass(frozen=True)
class Reply:
    body: object = ""
    """Text is sent as it is, and anything else as JSON."""
    status: int = 200
    headers: dict = field(default_factory=dict)
    delivery: str = "whole"
    """Or `hang` (nothing, for ever), `drip` (a space at a time, for ever) or `drop` (the connection closes)."""


def completion(content, finish_reason="stop"):
    choice = {"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": finish_reason}
    return Reply({"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 3}})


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

    def __init__(self, respond=honest_judge, *, key=None, model="test-model"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond, self.key, self.model = respond, key, model
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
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
        if request.path not in ("/v1/chat/completions", "/v1/embeddings"):
            return Reply({"detail": "Not Found"}, 404)
        if self.key and (given := request.headers.get("authorization")) != f"Bearer {self.key}":
            return error(401, f"Incorrect API key provided: {given}", code="invalid_api_key")
        if request.body["model"] != self.model:
            return error(404, f"The model `{request.body['model']}` does not exist.", code="model_not_found")
        try:
            reply = self.respond(request)
        except Exception as bug:
            # The client would take it for an outage, and the test might pass.
            self._bugs.append(bug)
            raise
        if isinstance(reply, Reply):
            return reply
        return completion(reply) if isinstance(reply, str) else embeddings(reply)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        length = int(self.headers["Content-Length"])
        if len(body := self.rfile.read(length)) < length:
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = self.server.reply_to(Request(self.path, headers, json.loads(body)))
        with contextlib.suppress(ConnectionError):
            self._send(reply)

    def _send(self, reply):
        if reply.delivery == "hang":
            self.server.stopping.wait()
        if reply.delivery in ("hang", "drop"):
            return
        is_text = isinstance(reply.body, str)
        self.send_response(reply.status)
        for name, value in {"Content-Type": "text/html" if is_text else "application/json", **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        while reply.delivery == "drip" and not self.server.stopping.wait(0.01):
            self.wfile.write(b" ")
        self.wfile.write((reply.body if is_text else json.dumps(reply.body)).encode())

    def log_message(self, *_):
        pass
