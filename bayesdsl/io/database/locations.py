"""Recognising a database file or the address of a server, and hiding the password in an address.

The command line imports this module for `--help`, so it must import neither Polars nor NumPy.
"""

from __future__ import annotations

import re
from pathlib import Path
from urllib.parse import unquote

from bayesdsl.errors import DataError

HIDDEN = "***"
# The first bytes of each engine's files.
SQLITE_SIGNATURE, DUCKDB_SIGNATURE = rb"SQLite format 3\0", rb".{8}DUCK..\0{6}"

# SQLAlchemy puts the name of a driver after a plus sign.
_SCHEME = re.compile(r"(?i)postgres(?:ql)?(?:\+\w+)?://")
_KEYWORD = r"(?:host|hostaddr|port|dbname|user|password|service|sslmode)\s*="
# One pair such as user=7 could be a partition folder, so an address has two unless it names a database.
_KEYWORD_ADDRESS = re.compile(rf"(?s)\s*(?:dbname\s*=|{_KEYWORD}.*\s\w+\s*=|\w+\s*=.*\s{_KEYWORD})")
_KEYWORD_PAIR = re.compile(r"(?s)\s*(\w+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|((?!')(?:[^\s\\]|\\.)*))\s*")
_HOST = re.compile(r"(?:\[([^\]]*)\]|([^:\[\]]*))(?::(\d*))?")
# Where a password may be. One that was not escaped may hold any character, so each takes as much as it can.
_PASSWORDS = (
    re.compile(r"(?s)^(?:[^@]*?\w://)?+[^:]*:(.*)@"),
    re.compile(r"(?is)(?:password|pwd|[?&]\w*%[\w%]+)\s*=(.+)"),
    # In the place of the port, if the host was forgotten.
    re.compile(r"://[^:/@\[]*:(\d*[^\d/?,@][^@]*)\Z"),
)


def is_address(location: str) -> bool:
    """Return whether a text is the address of a PostgreSQL database, as a URI or as keyword=value pairs."""
    return bool(_SCHEME.match(location) or (_KEYWORD_ADDRESS.match(location) and not is_path(location)))


def is_path(text: str) -> bool:
    """Return whether a file or a folder has this name."""
    try:
        return Path(text).expanduser().exists()
    except (OSError, ValueError, RuntimeError):
        return False


def detect_engine(location: str) -> str | None:
    """Return "postgres", "sqlite" or "duckdb" for the location of a database, and None for anything else."""
    if is_address(location):
        return "postgres"
    if not is_path(location) or not (path := Path(location).expanduser()).is_file():
        return None
    if location.startswith(("/dev/stdin", "/dev/fd/")):
        # Reading an open descriptor may move it past the bytes that the table's reader needs.
        return None
    try:
        with path.open("rb") as file:
            start = file.read(32)
    except OSError:
        return None
    signatures = {"sqlite": SQLITE_SIGNATURE, "duckdb": DUCKDB_SIGNATURE}
    return next((engine for engine, pattern in signatures.items() if re.match(pattern, start, re.S)), None)


def hide_password(text: str, mask: str = HIDDEN) -> str:
    """Return a text with `mask` for whatever may be a password in it, even if it is no valid address."""
    shown, end = "", 0
    for start, stop in sorted(match.span(1) for pattern in _PASSWORDS if (match := pattern.search(text))):
        shown += text[end:start] + mask if start > end else ""
        end = max(end, stop)
    return shown + text[end:]


def parse_address(address: str) -> dict[str, str]:
    """Return the libpq parameters of an address.

    libpq can parse it too, but quotes the faulty part in its errors, and takes the rest of a password with
    an @ in it for the name of the host.
    """
    scheme = _SCHEME.match(address)
    parameters = _parse_uri(address[scheme.end() :]) if scheme else _parse_keywords(address)
    if parameters is None:
        raise build_address_error()
    return parameters


def build_address_error() -> DataError:
    """Return the error for a malformed address. It quotes nothing, since any part may be of the password."""
    return DataError(
        "cannot understand the PostgreSQL address; write postgresql://USER@HOST:PORT/DATABASE, "
        "with libpq's options after a ?, and give the password in PGPASSWORD"
    )


def _parse_uri(text: str) -> dict[str, str] | None:
    """Parse what follows the scheme of a URI, or return None if it is malformed."""
    start = re.search(r"\?[\w%]+=|\??\Z", text)
    assert start is not None
    front, query = text[: start.start()], text[start.start() + 1 :]
    if "@" in query and ":" in front and "/" not in front.rpartition("@")[2]:
        # The question mark may as well be inside a password.
        return None
    credentials, _, place = front.rpartition("@")
    user, _, password = credentials.partition(":")
    servers, _, database = place.partition("/")
    hosts = [host for server in servers.split(",") if (host := _HOST.fullmatch(server))]
    pairs = [pair.partition("=") for pair in query.split("&") if pair]
    if len(hosts) <= servers.count(",") or not all(equals for _, equals, _ in pairs):
        return None
    parts = {
        "user": user,
        "password": password,
        "host": ",".join(host[1] or host[2] or "" for host in hosts),
        "port": ",".join(host[3] or "" for host in hosts),
        "dbname": database,
    }
    given = {key: value for key, value in parts.items() if value} | {key: value for key, _, value in pairs}
    parameters = {unquote(key): unquote(value) for key, value in given.items()}
    return parameters if all(re.fullmatch(r"\w+", key) for key in parameters) else None


def _parse_keywords(text: str) -> dict[str, str] | None:
    """Parse keyword=value pairs, or return None if they are malformed."""
    parameters, position = {}, 0
    while position < len(text):
        if (pair := _KEYWORD_PAIR.match(text, position)) is None:
            return None
        parameters[pair[1]], position = re.sub(r"(?s)\\(.)", r"\1", pair[2] or pair[3] or ""), pair.end()
    return parameters
