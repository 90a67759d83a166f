import pytest

from contextpilot.clients.keys import Keys
from contextpilot.errors import UserError


def test_keys_are_read_without_their_padding_and_are_not_shown(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", " sk-planted\r\n")
    monkeypatch.setenv("ES_API_KEY", " ")
    monkeypatch.setenv("ES_PASS", "pässword")
    keys = Keys.from_environment()
    assert keys == Keys(openai_api_key="sk-planted", es_pass="pässword")
    assert "planted" not in f"{keys} {keys!r}"


@pytest.mark.parametrize("key", ["sk-planted\nmore", "sk-planted”"])
def test_a_key_that_no_header_can_hold_is_refused_unquoted(monkeypatch, key):
    monkeypatch.setenv("EMBEDDINGS_API_KEY", key)
    with pytest.raises(UserError, match="EMBEDDINGS_API_KEY") as caught:
        Keys.from_environment()
    assert "planted" not in str(caught.value)


def test_every_secret_is_hidden_whole():
    keys = Keys(openai_api_key="abc", es_user="elastic", es_pass="abc-and-more")
    assert keys.hide_in("elastic: abc-and-more, abc, abc") == "elastic: ***, ***, ***"
