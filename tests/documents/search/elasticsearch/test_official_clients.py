"""No Elasticsearch runs in the tests, so our requests are compared with those of its official clients."""

import json
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest

from contextpilot.clients.keys import Keys
from contextpilot.documents.search.elasticsearch import messages
from contextpilot.documents.search.elasticsearch.access import authorization
from contextpilot.documents.search.query import parse_keywords
from tests.documents.search.elasticsearch.proxy import Proxy
from tests.support.search_server import ROOT

# What an official client needs to see before it talks to a server.
GREETING = (200, {"version": {"number": "7.17.29"}}, {"x-elastic-product": "Elasticsearch"})


def lines(body):
    return [body] if isinstance(body, dict) else [json.loads(line) for line in (body or b"").splitlines()]


def shape(request):
    # Bulk takes either method: client 7 sends POST, as we do, and the later ones PUT.
    method = request.method.replace("PUT", "POST") if "_bulk" in request.target else request.method
    return method, unquote(request.target), lines(request.body)


@pytest.mark.parametrize("major", [7, 8, 9])
def test_our_requests_are_those_of_the_official_client(major):
    ours = {
        "create": messages.create_index("draft", "inlet", 2),
        "bulk": next(messages.add_chunks("inlet", ["red kite", "北 京"])),
        "refresh": messages.refresh("draft"),
        "publish": messages.publish("draft", "name"),
        "mark": messages.mark_used("name"),
        "list": messages.list_indexes("stem-"),
        "search": messages.search("name", parse_keywords(["red kite", "北京"]), 2),
        "delete": messages.delete_index("draft"),
    }
    bodies = {name: request.body for name, request in ours.items()} | {"bulk": lines(ours["bulk"].body)}
    path = {} if major == 9 else {"PYTHONPATH": str(ROOT / f".runtime/search-clients/{major}")}
    with Proxy() as server:
        server.answer = lambda request: GREETING
        program = [sys.executable, Path(__file__).with_name("official_calls.py"), server.address, json.dumps(bodies)]
        done = subprocess.run([*program, str(major)], env=os.environ | path, capture_output=True, text=True)
    assert done.returncode == 0, f"Has `bash sh/install_search_clients.sh` run?\n{done.stderr}"
    theirs = [request for request in server.seen if request.target != "/"]
    assert list(map(shape, theirs)) == list(map(shape, ours.values()))
    assert theirs[0].headers["authorization"] == authorization(Keys(es_api_key="a2V5"))
    assert theirs[-1].headers["authorization"] == authorization(Keys(es_user="ann", es_pass="secret"))
