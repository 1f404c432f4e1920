"""A broker's address and client settings. No error here repeats a value, which may be a secret."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from streamcoco.errors import InputError

SOURCE = "STREAMCOCO_SOURCE"
USERNAME = "STREAMCOCO_BROKER_USERNAME"
PASSWORD = "STREAMCOCO_BROKER_PASSWORD"
CLIENT_CONFIG = "STREAMCOCO_CLIENT_CONFIG"

_FORMS = "Write redis://HOST:PORT/STREAM, rediss:// for TLS, or kafka://HOST:PORT/TOPIC."
_SERVER = re.compile(r"(?:[\w.-]+|\[[\da-fA-F:.]+\])(?::(\d{1,5}))?", re.ASCII)
_SETTING = re.compile(r"\s*([\w.]+)\s*=(.*)", re.DOTALL)
_SECRET_SETTING = re.compile(r"password|passphrase|secret|token$|key\.pem|jaas|oauthbearer\.config")
_CREDENTIALS = {"redis": ("username", "password"), "kafka": ("sasl.username", "sasl.password")}


@dataclass(frozen=True, slots=True, kw_only=True)
class Address:
    scheme: str
    servers: str  # HOST:PORT. Kafka may have several, with commas between.
    name: str  # Of the stream or topic.
    settings: Mapping[str, str] = field(repr=False)  # For the client library, in its own names.

    @property
    def broker(self) -> str:
        return "kafka" if self.scheme == "kafka" else "redis"

    @property
    def secrets(self) -> list[str]:
        return [value for key, value in self.settings.items() if _SECRET_SETTING.search(key)]

    def __str__(self) -> str:
        return f"{self.scheme}://{self.servers}/{self.name}"


def read_address(url: str, client_config: Path | None = None) -> Address:
    """The URL's settings override the environment's, and those the file's."""
    try:
        parts = urlsplit(url.strip(), allow_fragments=False)
    except ValueError:
        raise InputError(f"SOURCE is not a URL. {_FORMS}") from None
    if parts.scheme not in ("redis", "rediss", "kafka"):
        raise InputError(f"SOURCE names no broker. {_FORMS}")
    if "@" in parts.path + parts.query:
        raise InputError(
            "SOURCE has an @ after its host. Percent-encode it as %40, and in a password also / "
            f"as %2F and ? as %3F. Or set {PASSWORD}."
        )
    servers, name = parts.netloc.rpartition("@")[2], unquote(parts.path.removeprefix("/"))
    for server in servers.split(",") if parts.scheme == "kafka" else [servers]:
        if not (match := _SERVER.fullmatch(server)) or int(match[1] or 0) > 65_535:
            raise InputError(f"SOURCE has no valid host and port. {_FORMS}")
    if not name:
        raise InputError(f"SOURCE names no stream or topic. {_FORMS}")

    keys = _CREDENTIALS["kafka" if parts.scheme == "kafka" else "redis"]
    settings = _read_file(client_config) if client_config else {}
    # A secret that came from a file often ends in a newline.
    settings |= _given(keys, (os.environ.get(each, "").strip() for each in (USERNAME, PASSWORD)))
    for pair in filter(None, parts.query.split("&")):
        settings |= _setting(unquote(pair), "SOURCE, after the ?")
    settings |= _given(keys, (unquote(each or "") for each in (parts.username, parts.password)))
    return Address(scheme=parts.scheme, servers=servers, name=name, settings=settings)


def hide(text: str, secrets: Iterable[str]) -> str:
    """For what client libraries say, which may quote their settings."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***").replace(quote(secret, safe=""), "***")
    return text


def _given(keys: Iterable[str], values: Iterable[str]) -> dict[str, str]:
    return {key: value for key, value in zip(keys, values, strict=True) if value}


def _read_file(path: Path) -> dict[str, str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    settings: dict[str, str] = {}
    for number, line in enumerate(lines, start=1):
        if line.strip() and not line.lstrip().startswith(("#", "!")):
            settings |= _setting(line, f"{path}, line {number}")
    return settings


def _setting(text: str, place: str) -> dict[str, str]:
    if not (match := _SETTING.fullmatch(text)):
        raise InputError(f"{place}: write each setting as name=value.")
    return {match[1]: match[2].strip()}
