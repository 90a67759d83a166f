"""Addresses, logins and certificates, against a TLS proxy in front of the real server."""

import logging
import ssl
import subprocess
import traceback

import pytest

from contextpilot.clients.keys import Keys
from contextpilot.clients.usage import Usage
from contextpilot.documents.search.elasticsearch import SearchServer
from contextpilot.documents.search.elasticsearch.access import server_address
from contextpilot.errors import ServiceError, UserError
from contextpilot.settings.services import RetrySettings, SearchSettings
from tests.documents.search.elasticsearch.proxy import Proxy, error

LOGINS = {
    "Basic YW5uOnPDq2NyZXQ6XHBsYW50ZWQ=": Keys(es_user="ann", es_pass="sëcret:\\planted"),
    "ApiKey planted==": Keys(es_api_key="planted=="),
}


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    for name in ("ours", "other"):
        command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
        command += f" -addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.pem"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def secure(search_server, certificates):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificates / "ours.pem", certificates / "ours.key")
    with Proxy(search_server.port, tls) as proxy:
        yield proxy


@pytest.mark.parametrize(
    ("settings", "address"),
    [
        ({}, "http://localhost:9200"),
        ({"port": 9201}, "http://localhost:9201"),
        ({"host": "search:81"}, "http://search:81"),
        ({"host": "search", "ca_cert": "ca.pem"}, "https://search:9200"),
        ({"host": "https://search:81/es/", "port": 443}, "https://search:443/es"),
        ({"host": "[::1]"}, "http://[::1]:9200"),
    ],
)
def test_the_address(settings, address):
    assert server_address(SearchSettings(**settings)) == address


@pytest.mark.parametrize(
    ("settings", "keys", "message"),
    [
        ({}, Keys(es_user="ann"), "must be set together"),
        ({}, Keys(es_pass="x"), "must be set together"),
        ({}, Keys(es_user="ann", es_pass="x", es_api_key="y"), "not both"),
        ({"host": "http://search", "ca_cert": "ca.pem"}, Keys(), "not an https address"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(settings, keys, message):
    with pytest.raises(UserError, match=message):
        SearchServer(SearchSettings(**settings), keys, RetrySettings(), Usage())


@pytest.mark.parametrize("header", LOGINS)
async def test_every_request_carries_the_login_under_the_address_path(secure, connect, certificates, header):
    def below_path(request):
        request.target = request.target.removeprefix("/es") if request.target.startswith("/es/") else "/wrong"
        return secure.forward(request)

    secure.answer = below_path
    await connect(f"{secure.address}/es", LOGINS[header], ca_cert=str(certificates / "ours.pem")).server.check()
    assert {request.headers["authorization"] for request in secure.seen} == {header}


@pytest.mark.parametrize(
    ("file", "message"),
    [(None, "Cannot verify"), ("other.pem", "Cannot verify"), ("absent", "not a readable"), ("ours.key", "of PEM")],
)
async def test_a_wrong_ca_is_the_users_mistake_and_no_login_is_sent(secure, connect, certificates, file, message):
    with pytest.raises(UserError, match=message):
        await connect(secure, LOGINS["ApiKey planted=="], ca_cert=file and str(certificates / file)).server.check()
    assert secure.seen == []


async def test_https_to_a_plain_server_is_the_users_mistake(search_server, connect):
    with pytest.raises(UserError, match="does not accept https"):
        await connect(f"https://127.0.0.1:{search_server.port}").server.check()


@pytest.mark.parametrize("header", LOGINS)
@pytest.mark.parametrize(
    ("status", "kind", "tries"), [(401, UserError, 1), (403, UserError, 1), (500, ServiceError, 4)]
)
async def test_a_refusal_that_quotes_the_key_does_not_leak_it(connect, caplog, header, status, kind, tries):
    caplog.set_level(logging.DEBUG)
    keys = LOGINS[header]
    with Proxy() as server, pytest.raises(kind, match=r"bad \*\*\* in \w+ \*\*\*") as raised:
        server.answer = lambda _: error(
            status, "security_exception", f"bad {keys.es_pass or keys.es_api_key} in {header}"
        )
        await connect(server, keys).index("gull").search(["gull"])
    shown = "".join(traceback.format_exception(raised.value)) + caplog.text
    assert "planted" not in shown
    assert header.split()[1] not in shown
    assert len(server.seen) == tries


async def test_a_login_that_has_worked_is_tried_again(proxy, connect):
    index = connect(proxy).index("gull")
    before = await index.search(["gull"])
    proxy.once("_search", lambda _: error(401, "security_exception"))
    assert await index.search(["gull"]) == before
