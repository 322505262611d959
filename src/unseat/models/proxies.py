"""Selection of a proxy from `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`.

aiohttp's `trust_env` is not used: it also sends `.netrc` credentials, and reads the environment in
a worker thread for each call, which a load test would measure as latency.
"""

from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from yarl import URL

from unseat.errors import InputError
from unseat.redaction import register_secret


def find_proxy(url: URL, proxies: Mapping[str, str]) -> URL | None:
    """Return the proxy for `url`, if any. `proxies` is the result of `getproxies_environment`."""
    if not (address := proxies.get(url.scheme)) or _is_bypassed(url, proxies):
        return None
    with suppress(ValueError):
        proxy = URL(address if "://" in address else f"http://{address}")
        if proxy.scheme in ("http", "https") and proxy.host:
            register_basic_credentials(proxy)
            return proxy
    raise InputError(  # the value is omitted, since it may contain a password
        f"{url.scheme.upper()}_PROXY is not an HTTP URL. Set it to http://HOST:PORT, with any "
        f"password percent-encoded, or add {url.host} to NO_PROXY."
    )


def register_basic_credentials(url: URL) -> None:
    """Redact the password of `url`, and the header value that aiohttp derives from it."""
    if url.user or url.password:
        login = f"{url.user or ''}:{url.password or ''}"
        register_secret(url.password or "")
        register_secret(b64encode(login.encode("latin-1", "replace")).decode())


def _is_bypassed(url: URL, proxies: Mapping[str, str]) -> bool:
    """Return whether the host of `url` is loopback, or matches a name or network in `NO_PROXY`."""
    host = url.host or ""
    if host == "localhost" or proxy_bypass_environment(f"{host}:{url.port}", proxies):
        return True
    try:
        address = ip_address(host)
    except ValueError:
        return False
    for entry in proxies.get("no", "").split(","):
        with suppress(ValueError):
            if address in ip_network(entry.strip(), strict=False):
                return True
    return address.is_loopback or address.is_unspecified
