"""OTLP over HTTP."""

import logging
import ssl
from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError
from google.protobuf import json_format
from google.rpc.status_pb2 import Status

from tripcoil.collector.errors import Malformed
from tripcoil.collector.otlp.body import Limits, check_size, inflated
from tripcoil.collector.otlp.connections import serve_app
from tripcoil.collector.otlp.decode import Encoding
from tripcoil.collector.otlp.receiver import RETRY_AFTER_SECONDS, AnySignal, Export, Receiver, Refusal, Refused

_SIGNALS: dict[str, AnySignal] = {"/v1/traces": "traces", "/v1/logs": "logs", "/v1/metrics": "metrics"}
_ENCODINGS: dict[str, Encoding] = {
    "application/x-protobuf": "protobuf",
    "application/protobuf": "protobuf",
    "application/json": "json",
}
_COMPRESSED = {"": False, "identity": False, "none": False, "gzip": True, "x-gzip": True, "deflate": True, "zlib": True}
_HEADERS = {
    Refusal.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    Refusal.WRONG_METHOD: {"Allow": "POST"},
    Refusal.OVERLOADED: {"Retry-After": str(RETRY_AFTER_SECONDS)},
    Refusal.UNAVAILABLE: {"Retry-After": str(RETRY_AFTER_SECONDS)},
}


def serve(
    receiver: Receiver[Any], host: str, port: int, tls: ssl.SSLContext | None
) -> AbstractAsyncContextManager[int]:
    """Gives the bound port."""

    async def handle(request: web.Request) -> web.Response:
        return _reply(request, _refusal(receiver, request) or await receiver.take(_export(receiver, request)))

    app = web.Application()
    for path in (*_SIGNALS, "/{other:.*}"):
        app.router.add_route("*", path, handle)
    timeout = receiver.limits.read_seconds
    return serve_app(app, host, port, tls, timeout, logger=_protocol_log(receiver), auto_decompress=False)


def _protocol_log(receiver: Receiver[Any]) -> logging.Logger:
    """Counts what is not HTTP at all, for which aiohttp would log a traceback that quotes the request's headers."""

    def keep(record: logging.LogRecord) -> bool:
        if record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError):
            receiver.refuse("http", Refusal.MALFORMED, "not HTTP/1.1; is the exporter set to gRPC, or to TLS?")
            return False
        return True

    logger = logging.Logger(__name__, logging.WARNING)
    logger.parent = logging.getLogger(__name__)
    logger.addFilter(keep)
    return logger


def _refusal(receiver: Receiver[Any], request: web.Request) -> Refused | None:
    # Browsers name an origin on every POST, also after DNS rebinding, and exporters never do.
    if "Origin" in request.headers:
        return receiver.refuse("http", Refusal.BROWSER, "requests from web pages are not accepted")
    if request.path not in _SIGNALS:
        return receiver.refuse("http", Refusal.WRONG_PATH, f"send to {', '.join(_SIGNALS)}, not {request.path[:80]}")
    if request.method != "POST":
        return receiver.refuse("http", Refusal.WRONG_METHOD, "the method must be POST")
    if _content_type(request) not in _ENCODINGS:
        message = "Content-Type must be application/x-protobuf or application/json"
        return receiver.refuse("http", Refusal.WRONG_TYPE, message)
    if _compression(request) not in _COMPRESSED:
        return receiver.refuse("http", Refusal.WRONG_TYPE, "Content-Encoding must be gzip, deflate or absent")
    return None


def _content_type(request: web.Request) -> str:
    return request.headers.get("Content-Type", "").partition(";")[0].strip().lower()


def _compression(request: web.Request) -> str:
    return request.headers.get("Content-Encoding", "").lower()


def _export(receiver: Receiver[Any], request: web.Request) -> Export:
    body: bytes | AsyncGenerator[bytes]
    if _COMPRESSED[_compression(request)]:
        body = inflated(_pieces(request, receiver.limits), receiver.limits)
    elif request.content.is_eof() and not request.content.exception():
        body = request.content.read_nowait()
    else:
        body = _pieces(request, receiver.limits)
    encoding = _ENCODINGS[_content_type(request)]
    return Export("http", _SIGNALS[request.path], encoding, request.headers.get("Authorization"), body)


async def _pieces(request: web.Request, limits: Limits) -> AsyncGenerator[bytes]:
    check_size(request.content_length or 0, limits)
    try:
        while piece := await request.content.readany():
            yield piece
    except (OSError, HttpProcessingError, web.RequestPayloadError):
        raise Malformed("the body is cut off or badly chunked") from None


def _reply(request: web.Request, answer: Any) -> web.Response:
    status, headers = 200, None
    if isinstance(answer, Refused):
        status, headers = answer.reason.http_status, _HEADERS.get(answer.reason)
        answer = Status(code=answer.reason.grpc_code, message=answer.message)
    content_type = _content_type(request)
    if _ENCODINGS.get(content_type) == "protobuf":
        body = answer.SerializeToString()
    else:
        body, content_type = msgspec.json.encode(json_format.MessageToDict(answer)), "application/json"
    return web.Response(status=status, headers=headers, body=body, content_type=content_type)
