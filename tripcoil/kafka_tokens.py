"""Tokens for Kafka's OAUTHBEARER: from a file, from an OAuth server, or signed for Amazon MSK's IAM."""

import asyncio
import re
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from urllib.parse import quote_plus, urlencode

import msgspec
import urllib3
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError

from tripcoil.kafka_connection import KafkaSettingsError

_ENV = "TRIPCOIL_KAFKA_"
Fetch = Callable[[], tuple[str, float]]  # a token, and the seconds for which it is valid


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """aiokafka asks for a token for each new connection."""

    def __init__(self, fetch: Fetch, extensions: dict[str, str]) -> None:
        self._fetch, self._extensions = fetch, extensions
        self._token, self._renew_at = "", 0.0

    async def token(self) -> str:
        if time.time() >= self._renew_at:
            try:
                self._token, seconds = await asyncio.to_thread(self._fetch)
            except Exception as error:  # as any other failure to connect, so that clients try again
                raise KafkaConnectionError(f"could not get a token for Kafka: {error}") from None
            self._renew_at = time.time() + seconds / 2
        return self._token

    def extensions(self) -> dict[str, str]:
        return self._extensions


def token_provider(mechanism: str, given: Mapping[str, str], client: str, secret: str, server: str) -> TokenProvider:
    """`given` has the TRIPCOIL_KAFKA_* settings, without that prefix."""
    pairs = [pair.strip().partition("=") for pair in given.get("OAUTH_EXTENSIONS", "").split(",") if pair.strip()]
    if not all(name.isalpha() and value for name, _, value in pairs):
        raise KafkaSettingsError(f"{_ENV}OAUTH_EXTENSIONS takes NAME=VALUE, with commas between them")
    path, url = given.get("OAUTH_TOKEN_FILE"), given.get("OAUTH_TOKEN_URL", "")
    if mechanism == "AWS_MSK_IAM":
        fetch = _msk_signer(given.get("AWS_REGION"), server)
    elif path and not url:
        fetch = partial(_from_file, Path(path))
    elif re.match("https?://", url) and client and secret and not path:
        fetch = partial(_from_server, url, client, secret, given.get("OAUTH_SCOPE", ""))
    else:
        needs = "OAUTH_TOKEN_FILE, or an OAUTH_TOKEN_URL with the client's id and secret as USERNAME and PASSWORD"
        raise KafkaSettingsError(f"OAUTHBEARER needs either {_ENV}{needs}")
    return TokenProvider(fetch, {name: value for name, _, value in pairs})


def _from_file(path: Path) -> tuple[str, float]:
    return path.read_text(encoding="utf-8-sig").strip(), 0  # whoever wrote it may replace it at any time


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 60


def _from_server(url: str, client: str, secret: str, scope: str) -> tuple[str, float]:
    """OAuth's client credentials grant."""
    form = urlencode({"grant_type": "client_credentials"} | ({"scope": scope} if scope else {}))
    headers = urllib3.make_headers(basic_auth=f"{quote_plus(client)}:{quote_plus(secret)}")
    headers["Content-Type"] = "application/x-www-form-urlencoded"
    with urllib3.PoolManager(timeout=5, retries=False) as http:
        answer = http.request("POST", url, body=form, headers=headers)
    if answer.status != 200:
        raise ValueError(f"{_ENV}OAUTH_TOKEN_URL answered {answer.status}")
    grant = msgspec.json.decode(answer.data, type=_Grant, strict=False)
    return grant.access_token, grant.expires_in


def _msk_signer(region: str | None, server: str) -> Fetch:
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
    except ImportError:
        raise KafkaSettingsError("AWS_MSK_IAM needs `pip install 'tripcoil[msk]'`") from None
    in_name = re.search(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com", server)
    if not (region := region or (in_name and in_name[1])):
        raise KafkaSettingsError(f"AWS_MSK_IAM needs {_ENV}AWS_REGION, since the broker's name does not show it")
    # A token is no good once the credentials that signed it expire, which may be before its own 15 minutes are up.
    return lambda: (MSKAuthTokenProvider.generate_auth_token(region)[0], 120)
