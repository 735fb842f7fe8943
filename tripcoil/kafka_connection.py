"""How to reach a Kafka cluster, and what tripcoil's topics are called there. Shared by the server and the Guard."""

import os
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

POLICY_KEY = b"policy"  # on the control topic, where every other key is a command's id

_ENV = "TRIPCOIL_KAFKA_"
_SETTINGS = (
    *("TLS", "CA_FILE", "CERT_FILE", "KEY_FILE", "KEY_PASSWORD", "KEY_PASSWORD_FILE"),
    *("SASL_MECHANISM", "USERNAME", "USERNAME_FILE", "PASSWORD", "PASSWORD_FILE"),
    *("TOPIC_PREFIX", "GROUP_PREFIX", "PARTITIONS", "REPLICATION", "MAX_BACKLOG", "STANDBYS", "TOPIC_CONFIG"),
    *("OAUTH_TOKEN_FILE", "OAUTH_TOKEN_URL", "OAUTH_SCOPE", "OAUTH_EXTENSIONS", "AWS_REGION"),
)
_MECHANISMS = ("SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN", "OAUTHBEARER", "AWS_MSK_IAM")
_BOOLEANS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
_SERVER = re.compile(r"(?P<host>[\w.-]+|\[[0-9a-fA-F:.]+\])(?::(?P<port>\d{1,5}))?")


class KafkaSettingsError(ValueError):
    """The address or a TRIPCOIL_KAFKA_* variable cannot be used."""


@dataclass(frozen=True, kw_only=True)
class KafkaConnection:
    servers: tuple[str, ...]
    tls: ssl.SSLContext | None = None
    sasl_mechanism: str = _MECHANISMS[0]
    username: str = ""
    password: str = field(default="", repr=False)
    token_provider: Any = None  # for OAUTHBEARER
    topic_prefix: str = "tripcoil."
    group_prefix: str = "tripcoil."
    partitions: int | None = None  # None accepts the count of topics that exist
    replication: int | None = None  # None is three, or as many as there are brokers
    max_backlog: int | None = None  # steps from one collector that may wait before busy tenants are limited
    standbys: int = 1
    topic_settings: Mapping[tuple[str, str], str] = field(default_factory=dict)  # by topic, or "" for all, and name

    @classmethod
    def from_url(cls, url: str, environ: Mapping[str, str] = os.environ) -> Self:
        """`url` is `kafka://host:port,...`, with or without the scheme. All else comes from TRIPCOIL_KAFKA_*."""
        given = {name: value for name in _SETTINGS if (value := environ.get(_ENV + name))}
        username, password = _secret(given, "USERNAME"), _secret(given, "PASSWORD")
        implied = "OAUTHBEARER" if any(name.startswith("OAUTH_") for name in given) else _MECHANISMS[0]
        mechanism, tokens = given.get("SASL_MECHANISM", implied).upper(), None
        if mechanism not in _MECHANISMS:
            raise KafkaSettingsError(f"{_ENV}SASL_MECHANISM must be one of {', '.join(_MECHANISMS)}")
        if mechanism in ("OAUTHBEARER", "AWS_MSK_IAM"):
            from tripcoil.kafka_tokens import token_provider

            tokens = token_provider(mechanism, given, username, password, _servers(url)[0])
            given = ({"TLS": "true"} if mechanism == "AWS_MSK_IAM" else {}) | given
        elif (username or password or "SASL_MECHANISM" in given) and not (username and password):
            raise KafkaSettingsError(f"SASL needs both {_ENV}USERNAME and {_ENV}PASSWORD (or PASSWORD_FILE)")
        topic_prefix = given.get("TOPIC_PREFIX", cls.topic_prefix)
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,200}", topic_prefix):
            raise KafkaSettingsError(f"{_ENV}TOPIC_PREFIX may hold up to 200 letters, digits, '.', '_' and '-'")
        return cls(
            servers=_servers(url),
            tls=_tls(given),
            sasl_mechanism=mechanism,
            username=username,
            password=password,
            token_provider=tokens,
            topic_prefix=topic_prefix,
            group_prefix=given.get("GROUP_PREFIX", topic_prefix),
            partitions=_count(given, "PARTITIONS"),
            replication=_count(given, "REPLICATION"),
            max_backlog=_count(given, "MAX_BACKLOG", digits=9),
            standbys=0 if given.get("STANDBYS") == "0" else _count(given, "STANDBYS") or 1,
            topic_settings=_topic_settings(given.get("TOPIC_CONFIG", "")),
        )

    def topic(self, name: str) -> str:
        return self.topic_prefix + name

    def group(self, name: str) -> str:
        return self.group_prefix + name

    def settings_of(self, topic: str) -> dict[str, str]:
        """The user's own. An empty value leaves a setting to the broker."""
        return {name: value for (of, name), value in sorted(self.topic_settings.items()) if of in ("", topic)}

    def consumer_options(self) -> dict[str, Any]:
        """No reader may see what a processor has not committed."""
        reading = {"isolation_level": "read_committed", "auto_offset_reset": "earliest", "enable_auto_commit": False}
        return self.client_options() | reading

    def client_options(self) -> dict[str, Any]:
        """Keyword arguments for any aiokafka client."""
        transport = "SSL" if self.tls else "PLAINTEXT"
        options = {"bootstrap_servers": list(self.servers), "client_id": "tripcoil", "ssl_context": self.tls}
        if self.token_provider:
            oauth = {"sasl_mechanism": "OAUTHBEARER", "sasl_oauth_token_provider": self.token_provider}
            return options | oauth | {"security_protocol": f"SASL_{transport}"}
        if not self.username:
            return options | {"security_protocol": transport}
        return options | {
            "security_protocol": f"SASL_{transport}",
            "sasl_mechanism": self.sasl_mechanism,
            "sasl_plain_username": self.username,
            "sasl_plain_password": self.password,
        }


def _servers(url: str) -> tuple[str, ...]:
    if "@" in url:
        raise KafkaSettingsError(f"a Kafka address takes no credentials: set {_ENV}USERNAME and {_ENV}PASSWORD")
    servers = []
    for server in url.strip().removeprefix("kafka://").rstrip("/,").split(","):
        found = _SERVER.fullmatch(server.strip())
        if not found or not 0 < int(found["port"] or 9092) < 65536:
            raise KafkaSettingsError(f"{server!r} is not a Kafka address: expected HOST:PORT[,HOST:PORT...]")
        servers.append(f"{found['host']}:{found['port'] or 9092}")
    return tuple(servers)


def _topic_settings(text: str) -> dict[tuple[str, str], str]:
    settings = {}
    for entry in filter(None, re.split(r"[\s;]+|,(?=\s*[\w:.-]+=)", text.strip(", "))):  # a value may have commas
        if not (found := re.fullmatch(r"(?:([a-z-]+):)?([a-z][\w.]+)=([^=]*)", entry)):
            raise KafkaSettingsError(f"{_ENV}TOPIC_CONFIG takes NAME=VALUE or TOPIC:NAME=VALUE, not {entry!r}")
        settings[found[1] or "", found[2]] = found[3]
    return settings


def _secret(given: Mapping[str, str], name: str) -> str:
    if (path := given.get(f"{name}_FILE")) is None:
        return given.get(name, "")
    if name in given:
        raise KafkaSettingsError(f"set {_ENV}{name} or {_ENV}{name}_FILE, not both")
    try:
        return Path(path).read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise KafkaSettingsError(f"{_ENV}{name}_FILE: cannot read {path}: {cause}") from None


def _count(given: Mapping[str, str], name: str, digits: int = 3) -> int | None:
    if name not in given:
        return None
    if not re.fullmatch(rf"[1-9][0-9]{{0,{digits - 1}}}", given[name]):
        raise KafkaSettingsError(f"{_ENV}{name} must be a whole number from 1 to {'9' * digits}, not {given[name]!r}")
    return int(given[name])


def _tls(given: Mapping[str, str]) -> ssl.SSLContext | None:
    has_files = any(name in given for name in ("CA_FILE", "CERT_FILE", "KEY_FILE"))
    wanted = _BOOLEANS.get(given.get("TLS", str(has_files)).lower())
    if wanted is None:
        raise KafkaSettingsError(f"{_ENV}TLS must be true or false, not {given['TLS']!r}")
    if not wanted:
        return None
    if "KEY_FILE" in given and "CERT_FILE" not in given:
        raise KafkaSettingsError(f"{_ENV}KEY_FILE needs {_ENV}CERT_FILE")
    try:
        context = ssl.create_default_context(cafile=given.get("CA_FILE"))
    except OSError as error:
        raise KafkaSettingsError(f"{_ENV}CA_FILE: cannot load {given.get('CA_FILE')} as PEM: {error}") from None
    if "CERT_FILE" in given:
        try:
            context.load_cert_chain(given["CERT_FILE"], given.get("KEY_FILE"), _secret(given, "KEY_PASSWORD"))
        except OSError as error:
            names = f"{_ENV}CERT_FILE, KEY_FILE and KEY_PASSWORD"
            raise KafkaSettingsError(f"{names}: cannot load the client certificate as PEM: {error}") from None
    return context
