"""Keeps credentials out of results and logs, should a trainable print one or raise with it."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from ..trainables.events import Failed

_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "RAY_AUTH_TOKEN")
#: A shorter one, such as a test server's, would blot out ordinary words.
_LEAST_LENGTH = 8


def token_file() -> Path:
    return Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token").absolute()


class Redactor:
    def __init__(self, known: Iterable[str] = ()) -> None:
        secrets = {*known, *(os.environ.get(name, "") for name in _VARIABLES)}
        with suppress(OSError):
            secrets.add(token_file().read_text(errors="replace").strip())
        secrets |= {quote(secret, safe="") for secret in secrets}
        self.secrets = sorted((secret for secret in secrets if len(secret) >= _LEAST_LENGTH), key=len, reverse=True)

    def __call__(self, text: str) -> str:
        """Blots the secrets out, and spells out what UTF-8 can't hold, such as a broken file name in an error."""
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return text.encode("utf-8", "backslashreplace").decode()

    def failure(self, failed: Failed) -> Failed:
        return replace(failed, error=self(failed.error), traceback=self(failed.traceback))
