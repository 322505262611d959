"""Detection and redaction of secrets, for the ledger, messages and reports.

A secret is recognized by value, if it was registered or is in the environment, or by syntax: URL
credentials, query values and assignments such as `password=...`.
"""

import json
import os
import re
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from urllib.parse import quote, quote_plus, unquote, unquote_plus

MASK = "***"
MIN_SECRET_LENGTH = 4  # masking a shorter value would corrupt numbers and words in messages
HARMLESS_PARAMETERS = frozenset(
    {"q", "query", "prefix", "k", "n", "top_k", "limit", "size", "rows", "count", "offset"}
    | {"start", "from", "page", "sort", "fields", "fl", "qf", "wt", "format", "lang", "locale"}
    | {"index", "collection", "model", "version"}
)

# A name with one of these suffixes holds a secret, regardless of its value.
_SECRET_NAME = (
    r"(?:passw(?:or)?d|passphrase|secret|credentials?|authorization|cookie"
    r"|(?<![a-z])(?:pwd|pass|jwt|auth)|(?<![a-z_-])token|--token"
    r"|(?:api|access|auth|secret|private|bearer|session|refresh)[_-]?(?:key|token))"
)
SECRET_NAME = re.compile(rf"{_SECRET_NAME}$", re.IGNORECASE)
# These suffixes also occur in non-secret names, such as `sort_key` and `pad_token`.
_AMBIGUOUS_NAME = r"(?:key|token|signature|(?<![a-z])sig)"
AMBIGUOUS_NAME = re.compile(rf"{_AMBIGUOUS_NAME}$", re.IGNORECASE)
ASSIGNMENT = re.compile(
    rf"(?<![\w-])(?P<name>[\w-]*?(?:{_SECRET_NAME}|{_AMBIGUOUS_NAME}))\\?[\"']?(?:=|: ?| = )"
    r"\\?[\"']?(?:(?:bearer|basic|token) )?(?P<value>[^\s\"'\\&;,]+)",
    re.IGNORECASE,
)
BEARER_TOKEN = re.compile(r"(?<=\b[Bb]earer )[\w.~+/=-]{6,}")
# A placeholder, a variable or a mask stands for a value, and does not contain it.
REFERENCE = re.compile(r"[${]|\*\*\*|os\.(?:environ|getenv)|process\.env")
# `Path` collapses `://` to `:/`. An unescaped password may contain `/`, `?`, `#` and `@`.
URL_CREDENTIALS = re.compile(
    r"(?<=\w:/)(/?)[^\s/:@\[]*+:(?!\d*(?:[/?#\s]|$)|\{\w+\}/)(?:(?!:/)\S)+@"
    r"|(?:(?<=http://)|(?<=https://))[^\s/?#]+@",
    re.IGNORECASE,
)
URL_QUERY = re.compile(r"(?<![^\s\"'])([^\s\"'?/]*+/[^\s\"'?]*+\?)([^\s\"'#]+)")
QUERY_PARAMETER = re.compile(r"(?<![^&;])(?:(?P<name>[^&;=/]*)=)?(?P<value>[^&;]+)")
PLACEHOLDER = re.compile(r"\$?\{[\w.]+\}|\$[A-Z_][A-Z\d_]*\b")
RANDOM_TOKEN = re.compile(
    r"(?<![a-z\d])(?<!sha256:)(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{20}", re.IGNORECASE
)
FILE_PATH = re.compile(r"(?!.*://)(?:[\w-]+=|\d?[<>(]+)?(?:[~.]*|\$\{?\w+\}?)/")
# The short options that take a password. Elsewhere they are ordinary, as in `mkdir -p`.
PASSWORD_OPTION = re.compile(
    r"\b(?:(?:mysql|mariadb|sshpass|mongosh|login)\b[^;|&]* -p|redis-cli\b[^;|&]* -a) ?[\"']?"
    r"(?P<value>[^\s\"'${][^\s\"']*)"
)

_registered_secrets: set[str] = set()


def register_secret(value: str) -> None:
    """Mask `value` in every later message of this process.

    A server may echo only the credential of `Bearer TOKEN` or `session=ID; user=NAME`.
    """
    credentials = re.findall(r"(?:^\w+ |=)\"?([^\s;,\"]{6,})", value)
    _registered_secrets.update(v for v in (value, *credentials) if len(v) >= MIN_SECRET_LENGTH)


def register_if_secret(name: str, value: str) -> None:
    """Register the value of a header or query parameter, unless it is an ordinary setting."""
    if _may_name_secret(name) or _looks_generated(value):
        register_secret(value)


def register_url_secrets(url: str) -> None:
    """Register the password and the secret query values of a URL that will be requested."""
    if match := URL_CREDENTIALS.search(url):
        register_secret(unquote(match[0].lstrip("/").removesuffix("@").split(":", 1)[-1]))
    for name, value in find_unknown_parameters(url):
        register_if_secret(name, unquote_plus(value))


def find_unknown_parameters(url: str, allowed: Collection[str] = ()) -> list[tuple[str, str]]:
    """Return the literal query parameters of `url` that are neither harmless nor `allowed`."""
    query = url.partition("#")[0].partition("?")[2]
    matches = filter(_is_unknown_parameter, QUERY_PARAMETER.finditer(query))
    parameters = ((match["name"] or "", match["value"]) for match in matches)
    return [(name, value) for name, value in parameters if name not in allowed]


def has_url_credentials(text: str) -> bool:
    """Return whether `text` contains a URL with a password, or an HTTP URL with a user name."""
    return bool(URL_CREDENTIALS.search(text))


def has_environment_secret(text: str) -> bool:
    """Return whether `text` contains the value of a variable such as `API_TOKEN`."""
    return _mask_values(text, _get_environment_secrets()) != text


def has_url_secret(url: str) -> bool:
    """Return whether `url` has credentials, or a query parameter that is named like a secret."""
    names = (name for name, _ in find_unknown_parameters(url))
    return has_url_credentials(url) or any(map(_may_name_secret, names))


def is_secret(name: str, value: str) -> bool:
    """Return whether the setting `name=value` holds a secret, and so may not be stored."""
    if _is_secret_assignment(name, value) or has_environment_secret(value):
        return True
    return has_url_credentials(value) or _mask_assignments(value) != value


def redact_urls(text: str) -> str:
    """Remove the credentials of each URL in `text`, and mask its unknown query values."""

    def mask_parameter(match: re.Match[str]) -> str:
        if not _is_unknown_parameter(match):
            return match[0]
        return match[0].removesuffix(match["value"]) + MASK

    text = URL_CREDENTIALS.sub(r"\1", text)
    return URL_QUERY.sub(lambda url: url[1] + QUERY_PARAMETER.sub(mask_parameter, url[2]), text)


def redact(text: str) -> str:
    """Mask every secret in a message. Call it before truncating, which could split a secret."""
    text = _mask_values(text, _get_environment_secrets() | _registered_secrets)
    return _mask_assignments(redact_urls(text))


def omit_secret_arguments(arguments: Sequence[str]) -> list[str | None]:
    """Return a command's arguments, with None for each that holds a secret.

    A script, as that of `sh -c`, is checked word by word.
    """
    passwords = [match["value"] for match in PASSWORD_OPTION.finditer(" ".join(arguments))]
    kept: list[str | None] = []
    words = [""]
    for argument in arguments:
        words = [words[-1], *re.findall(r"[^\s\"']+", argument)]
        has_secret = (
            is_secret("", argument)
            or any(map(_is_secret_word, words, words[1:], strict=False))
            or any(password in argument for password in passwords)
        )
        kept.append(None if has_secret else argument)
    return kept


def _may_name_secret(name: str) -> bool:
    return bool(SECRET_NAME.search(name) or AMBIGUOUS_NAME.search(name))


def _is_secret_word(previous: str, word: str) -> bool:
    if REFERENCE.match(word) or FILE_PATH.match(word):
        return False
    if previous.startswith("-") and not word.startswith("-"):
        is_login = previous in ("-u", "--user") and re.search(r"^\D.*:[^${]", word)
        if is_login or _is_secret_assignment(previous, word):
            return True
    is_login = re.match(r"(?:-u|--user=)[^\d:][^:]*:[^${]", word)
    return bool(is_login or RANDOM_TOKEN.search(word) or redact_urls(word) != word)


def _is_unknown_parameter(match: re.Match[str]) -> bool:
    if match["name"] is None:  # a flag such as `?pretty`, or a bare token
        return _looks_generated(match["value"]) and "/" not in match["value"]
    is_literal = bool(PLACEHOLDER.sub("", match["value"]))
    return is_literal and match["name"].lower() not in HARMLESS_PARAMETERS


def _is_secret_assignment(name: str, value: str) -> bool:
    if REFERENCE.match(value) or value.lower() in ("", "true", "false", "none", "null"):
        return False
    if FILE_PATH.match(value) and not RANDOM_TOKEN.search(value):
        return False
    if SECRET_NAME.search(name):
        return True
    is_header = name.lower().startswith("x-")
    return bool(AMBIGUOUS_NAME.search(name)) and (is_header or _looks_generated(value))


def _looks_generated(value: str) -> bool:
    """Return whether `value` looks random, unlike a word, a number or a name like `ranker-v2`."""
    value = PLACEHOLDER.sub("", value)
    runs = re.findall(r"[A-Za-z\d]{6,}", value)
    return any(len(run) >= 20 or not (run.isalpha() or run.isdigit()) for run in runs)


def _mask_assignments(text: str) -> str:
    def mask_assignment(match: re.Match[str]) -> str:
        if not _is_secret_assignment(match["name"], match["value"]):
            return match[0]
        return match[0].removesuffix(match["value"]) + MASK

    text = ASSIGNMENT.sub(mask_assignment, text)
    return BEARER_TOKEN.sub(lambda token: token[0] if token[0].isalpha() else MASK, text)


def _get_environment_secrets() -> frozenset[str]:
    return _select_secrets(tuple(os.environ.items()))


@lru_cache(maxsize=1)
def _select_secrets(variables: tuple[tuple[str, str], ...]) -> frozenset[str]:
    return frozenset(
        value.strip()
        for name, value in variables
        if len(value.strip()) >= 6
        and not (value.isalpha() and len(value) < 12)  # a default, as in PGPASSWORD=postgres
        and name != "PWD"
        and (_is_secret_assignment(name, value) or name.endswith("_TOKEN"))
    )


def _mask_values(text: str, secrets: frozenset[str]) -> str:
    return _compile_secrets(secrets).sub(MASK, text) if secrets else text


@lru_cache(maxsize=4)
def _compile_secrets(secrets: frozenset[str]) -> re.Pattern[str]:
    encodings = {encoding for secret in secrets for encoding in _list_encodings(secret)}
    # A short secret is masked only as a whole word, or it would corrupt longer words.
    patterns = (
        re.escape(text) if len(text) >= 12 else rf"(?<![^\W_]){re.escape(text)}(?![^\W_])"
        for text in sorted(encodings, key=len, reverse=True)
    )
    return re.compile("|".join(patterns))


def _list_encodings(secret: str) -> Iterator[str]:
    escaped = json.dumps(secret)[1:-1]
    yield from (secret, escaped, escaped.replace("/", r"\/"), repr(secret)[1:-1])
    yield from (encode(secret, safe="", errors="replace") for encode in (quote, quote_plus))
