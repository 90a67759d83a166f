"""Where the server is, whom to trust there, and how to log in."""

import ssl
from base64 import b64encode
from urllib.parse import urlsplit

from contextpilot.clients.keys import Keys
from contextpilot.errors import UserError
from contextpilot.files import expand_home
from contextpilot.settings.services import SearchSettings

_USUAL_PORT = 9200


def server_address(settings: SearchSettings) -> str:
    host = settings.host or "localhost"
    parts = urlsplit(host if "://" in host else f"{'https' if settings.ca_cert else 'http'}://{host}")
    if settings.ca_cert and parts.scheme == "http":
        raise UserError(f"ES_CA_CERT is set, but ES_HOST ({host}) is not an https address.")
    name = f"[{parts.hostname}]" if ":" in str(parts.hostname) else parts.hostname
    return f"{parts.scheme}://{name}:{settings.port or parts.port or _USUAL_PORT}{parts.path.rstrip('/')}"


def authorization(keys: Keys) -> str | None:
    """Return the Authorization header, which the client's transport does not add."""
    if keys.es_api_key and (keys.es_user or keys.es_pass):
        raise UserError("Set either ES_API_KEY, or ES_USER and ES_PASS, but not both.")
    if bool(keys.es_user) != bool(keys.es_pass):
        raise UserError("ES_USER and ES_PASS must be set together.")
    if keys.es_user:
        return "Basic " + b64encode(f"{keys.es_user}:{keys.es_pass}".encode(errors="surrogateescape")).decode()
    return f"ApiKey {keys.es_api_key}" if keys.es_api_key else None


def ssl_context(ca_cert: str | None) -> ssl.SSLContext:
    """Trust the CA file alone or, with none, the system's authorities."""
    try:
        return ssl.create_default_context(cafile=expand_home(ca_cert) if ca_cert else None)
    except OSError as error:
        raise UserError(f"ES_CA_CERT ({ca_cert}) is not a readable file of PEM certificates: {error}") from None
