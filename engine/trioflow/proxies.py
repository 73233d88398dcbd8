"""HTTP clients that follow the environment's proxy variables.

Left to itself, httpx2 makes no client at all if one variable names a proxy that it cannot use. Here such a
proxy fails only the requests that would go through it.
"""

import ssl
from collections.abc import Callable
from typing import Any

import httpx2
from httpx2._utils import get_environment_proxies

_DEFAULT_LIMITS = httpx2.Limits(max_connections=100, max_keepalive_connections=20)


class _UnusableProxy(httpx2.AsyncBaseTransport):
    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        # The proxy's URL is not quoted, since it may hold a password.
        raise httpx2.ProxyError(
            "the environment's proxy is not an http, https, socks5 or socks5h URL. "
            f"Correct it, or add {request.url.host} to no_proxy"
        )


def async_client(**options: Any) -> httpx2.AsyncClient:
    return client_factory(**options)()


def client_factory(
    *, limits: httpx2.Limits = _DEFAULT_LIMITS, verify: ssl.SSLContext | bool = True, **options: Any
) -> Callable[[], httpx2.AsyncClient]:
    """The environment is read once, however many clients are made."""
    proxies = get_environment_proxies()

    def through(url: str) -> httpx2.AsyncBaseTransport:
        try:
            proxy = httpx2.Proxy(url)
        except (ValueError, httpx2.InvalidURL):
            return _UnusableProxy()
        return httpx2.AsyncHTTPTransport(verify=verify, limits=limits, proxy=proxy)

    return lambda: httpx2.AsyncClient(
        transport=httpx2.AsyncHTTPTransport(verify=verify, limits=limits),
        mounts={hosts: through(url) if url else None for hosts, url in proxies.items()},
        **options,
    )
