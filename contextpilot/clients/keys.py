"""The services' keys. They come from the environment and never enter the settings, which are printed and saved."""

import os
from dataclasses import dataclass, fields
from typing import Self

from contextpilot.errors import UserError
from contextpilot.messages import encodable
from contextpilot.settings.loading.secrets import Secrets


@dataclass(frozen=True, repr=False)
class Keys:
    """Each field is the variable of that name in capitals. A key goes to its own service alone."""

    openai_api_key: str | None = None
    policy_api_key: str | None = None
    es_user: str | None = None
    es_pass: str | None = None
    es_api_key: str | None = None
    compression_api_key: str | None = None
    embeddings_api_key: str | None = None

    @classmethod
    def from_environment(cls) -> Self:
        values = {name: os.environ.get(name, "").strip() for name in KEY_VARIABLES}
        for name, value in values.items():
            # An HTTP library would refuse the header with a message that quotes it.
            if name.endswith("_KEY") and not (value.isascii() and value.isprintable()):
                raise UserError(f"{name} holds a line break or a character that is not ASCII.")
        return cls(**{name.lower(): value or None for name, value in values.items()})

    def hide_in(self, text: str) -> str:
        """Make a server's words fit for logs and trees: servers quote a wrong key in their errors."""
        secrets = Secrets(value for name, value in vars(self).items() if value and name != "es_user")
        return encodable(secrets.hide_in(text))


KEY_VARIABLES = tuple(field.name.upper() for field in fields(Keys))
