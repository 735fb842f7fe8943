"""One request's way to the model and back.

A tool call that is refused stays here. If the reply has no other, the model is given the refusal as that call's
result, and its next reply continues the same answer.
"""

import aiohttp
from aiohttp import web

from tripcoil.detectors.command import MARKER, Action, Command
from tripcoil.detectors.content.repetition import is_repetitive
from tripcoil.gateway.answer import Answer, command_headers, error, why
from tripcoil.gateway.apis import Gemini
from tripcoil.gateway.apis.base import Call, Json, as_text, decode, obj
from tripcoil.gateway.calls import ProxiedModelCall, ProxiedToolCall, UpstreamError
from tripcoil.gateway.conversation import Conversation
from tripcoil.gateway.conversations import Conversations
from tripcoil.gateway.framing import Event, JsonArray, ServerSentEvents
from tripcoil.gateway.request import Item, ModelRequest
from tripcoil.gateway.upstream import OF_THE_BODY, Upstream, passed_on
from tripcoil.guard import sansio
from tripcoil.guard.admission import admit_tool_call
from tripcoil.guard.errors import Tripped

MAX_REPLIES = 8  # to one request
MAX_REPLY = 256 << 20  # bytes
_CHECK_EVERY = 1500  # characters of a reply
_CUT_OFF = f"{MARKER} This reply was cut off, since it had decayed into repetition."


class Exchange:
    def __init__(
        self,
        client: web.BaseRequest,
        request: ModelRequest,
        conversation: Conversation,
        conversations: Conversations,
        upstream: Upstream,
    ) -> None:
        self._client, self._request, self._upstream = client, request, upstream
        self._conversation, self._conversations = conversation, conversations
        self._answer = Answer(client, request.api(request.model))
        self._items: list[Item] | None = None  # what to send in place of the client's transcript
        self._follows = request.follows
        self._hidden: list[Json] = []  # earlier replies to this request, and what the model was told of them
        self._text, self._ids = "", list[str]()  # of those, as the client has seen them
        self._begin_reply()

    def _begin_reply(self) -> None:
        self._held: list[Event] = []
        self._decided = self._released = 0  # of the reply's tool calls
        self._waiting: tuple[ProxiedToolCall, sansio.SansIO[None]] | None = None  # the next one's admission
        self._unsent: list[ProxiedToolCall] = []
        self._is_cut = False

    async def run(self) -> web.StreamResponse:
        try:
            for left in reversed(range(MAX_REPLIES)):
                if (response := await self._ask(may_ask_again=left > 0)) is not None:
                    break
        finally:
            for call in self._unsent:  # the client hung up first, so they will not run
                call.withdraw()
        assert response is not None
        return response

    async def _ask(self, may_ask_again: bool) -> web.StreamResponse | None:
        """None if the model is to be asked again."""
        conversation, answer = self._conversation, self._answer
        try:
            model_call = await conversation.begin_call(self._request, self._upstream.url)
        except Tripped as refusal:
            return await self._refuse(refusal.command)
        try:
            reply = await self._send(model_call)
        except BaseException as problem:
            self._finish(model_call, problem)
            raise
        async with reply:
            try:
                body = await self._read(reply, model_call)
            except BaseException as problem:
                self._finish(model_call, problem)
                raise
            if reply.status != 200 or answer.api.failed:
                return await self._pass_failure(reply, model_call, body)
            self._finish(model_call, None)
            halt = await self._admit_the_rest()
            if answer.api.shows_calls or not answer.api.calls or self._is_cut:
                response = await self._end(_CUT_OFF if self._is_cut else "", body)
                while answer.stream and not answer.is_changed and (rest := await reply.content.readany()):
                    await answer.stream.write(rest)
                return response
        if (halt is None or halt.action is Action.BLOCK) and may_ask_again and self._request.items:
            self._answer_the_model()
            return None
        return await (self._end_with(halt) if halt else self._end(answer.api.calls[0].answer or ""))

    def _finish(self, model_call: ProxiedModelCall, problem: BaseException | None) -> None:
        self._conversation.end_call(model_call, self._answer.api, problem)

    # To the model

    async def _send(self, model_call: ProxiedModelCall) -> aiohttp.ClientResponse:
        request, edits = self._request, self._conversation.edits
        if self._hidden and model_call.advice:
            self._tell([request.api.item("user", model_call.advice)])
        elif not self._hidden:
            if model_call.advice:
                edits.advise(request, model_call.advice)
            self._items, self._follows = edits.apply(request)
        offers = model_call.offers if model_call.drops_tools else None
        path, body = request.changed(self._items, self._follows, model_call.model, offers)
        headers = passed_on(self._client.headers, *OF_THE_BODY)
        if "Accept-Encoding" in headers:  # the reply must be one that can be read here
            headers["Accept-Encoding"] = "gzip" if "gzip" in headers["Accept-Encoding"] else "identity"
        url = self._client.rel_url
        target = (url if path == request.path else url.with_path(path)).raw_path
        target += f"?{url.raw_query_string}" if url.raw_query_string else ""
        return await self._upstream.send("POST", target, headers, body, decompress=True)

    def _tell(self, items: list[Json]) -> None:
        self._hidden += items
        self._items = [*(self._request.items if self._items is None else self._items), *items]

    def _answer_the_model(self) -> None:
        request, answer, api = self._request, self._answer, self._answer.api
        self._tell(api.items())
        if request.follows and request.is_stored:
            self._items, self._follows = [], request.conversation or api.id
        self._tell(api.answers(api.calls, None))
        if answer.stream:
            self._text += "".join(api.text)
            self._ids.append(api.id)
            api.begin()
        else:
            self._answer = Answer(self._client, request.api(request.model))
        self._begin_reply()

    # From the model

    async def _read(self, reply: aiohttp.ClientResponse, model_call: ProxiedModelCall) -> bytes:
        """The body, if it is not a stream."""
        answer = self._answer
        if not answer.stream:
            answer.headers = passed_on(reply.headers, *OF_THE_BODY)
        if reply.status != 200:
            return await reply.read()
        if framing := self._framing(is_json=reply.content_type.endswith("json")):
            if not answer.stream:
                await answer.begin_stream(framing)
            await self._relay(reply, framing, model_call)
            return b""
        answer.api.load(obj(decode(body := await reply.read())))
        answer.api.failed |= answer.stream is not None
        return body

    def _framing(self, is_json: bool) -> ServerSentEvents | None:
        if not self._request.is_stream or (is_json and self._request.api is not Gemini):
            return None
        return JsonArray() if is_json else ServerSentEvents()

    async def _relay(
        self, reply: aiohttp.ClientResponse, framing: ServerSentEvents, model_call: ProxiedModelCall
    ) -> None:
        """The last event is held until the call is recorded, so that the client's next request cannot overtake it."""
        answer, api, held = self._answer, self._answer.api, self._held
        size, check_at = 0, float(_CHECK_EVERY)
        while True:
            chunk = await reply.content.readany()
            if (size := size + len(chunk)) > MAX_REPLY:
                raise aiohttp.ClientPayloadError(f"the reply is over {MAX_REPLY >> 20} MiB")
            for event in framing.split(chunk):
                held.append(event)
                if isinstance(event[1], dict):
                    api.feed(event[1])
                api.done |= event[1] == "[DONE]"
                if not (api.open or api.done or api.failed):
                    self._release_if_free()
                if api.written >= check_at and not (api.open or api.finish or api.done):
                    check_at = api.written + _CHECK_EVERY
                    if is_repetitive("".join(api.text or api.thought)):
                        self._is_cut, check_at = model_call.cuts_off(), float("inf")
                        if self._is_cut:
                            reply.close()
                            return
            if api.done or not chunk:
                held += framing.split(b"") if chunk else []
                api.end()
                api.failed |= bool(api.open)
                return
            await answer.flush()

    def _release_if_free(self) -> None:
        """A call that no command, limit or claim concerns goes at once. Any other waits for the end of the reply."""
        calls = self._answer.api.calls
        while self._decided < len(calls) and not self._waiting:
            call = self._conversation.tool_call(calls[self._decided])
            if (admission := admit_tool_call(call)) is sansio.DONE:
                self._give(call)
            else:
                self._waiting = call, admission
        if not self._waiting:
            self._release()

    async def _admit_the_rest(self) -> Command | None:
        """The most severe refusal, if there is any."""
        conversation, answer, halts = self._conversation, self._answer, []
        for asked in answer.api.calls[self._decided :]:
            call = self._waiting[0] if self._waiting else conversation.tool_call(asked)
            admission, self._waiting = self._waiting[1] if self._waiting else admit_tool_call(call), None
            try:
                await sansio.arun(admission)
            except Tripped as refusal:
                asked.answer = str(refusal)
                halts.append(refusal.command)
            if fallback := call.fallback_result:
                asked.answer = f"{fallback.note} {as_text(fallback.value)}"
            if asked.answer is None:
                self._give(call)
            else:
                conversation.withhold(call)
        answer.is_changed |= self._is_cut or any(call.answer is not None for call in answer.api.calls)
        self._release()
        return max(halts, key=lambda halt: halt.action.severity, default=None)

    def _give(self, call: ProxiedToolCall) -> None:
        self._conversation.give(call)
        self._unsent.append(call)
        self._decided += 1

    def _release(self) -> None:
        calls: list[Call] = self._answer.api.calls
        self._answer.release(self._held, [call for call in calls[self._released :] if call.answer is None])
        self._released = len(calls)

    # To the client

    async def _pass_failure(
        self, reply: aiohttp.ClientResponse, model_call: ProxiedModelCall, body: bytes
    ) -> web.StreamResponse:
        answer, api = self._answer, self._answer.api
        self._finish(model_call, UpstreamError(f"status {reply.status}" if reply.status != 200 else "cut short"))
        if not answer.stream:
            return web.Response(status=reply.status, body=body, headers=answer.headers)
        if body or reply.status != 200:  # it was asked again, and the client's stream has begun
            api.begin()
            return await self._end(f"{MARKER} A tool call was blocked, and the model then answered {reply.status}.")
        answer.is_changed |= bool(api.open) or self._released < len(api.calls)
        answer.release(self._held, [])
        return await answer.end()

    async def _refuse(self, halt: Command) -> web.StreamResponse:
        request, answer = self._request, self._answer
        if self._conversation.stops_told and not self._hidden:
            self._conversation.stops_told += 1
            headers = command_headers(halt) | {"x-should-retry": "false"}
            return error(request.api, request.api.REFUSED, f"tripcoil_{halt.action}", why(halt), headers)
        if not self._hidden:
            self._items, self._follows = self._conversation.edits.apply(request)
        if request.is_stream and not answer.stream:
            answer.headers.update(command_headers(halt))
            is_array = request.api is Gemini and self._client.query.get("alt") != "sse"
            await answer.begin_stream(JsonArray() if is_array else ServerSentEvents())
        self._conversation.stops_told = 1
        return await self._end_with(halt)

    async def _end_with(self, halt: Command) -> web.StreamResponse:
        self._conversation.stops_told |= halt.action is Action.STOP
        self._answer.headers.update(command_headers(halt))
        return await self._end(why(halt))

    async def _end(self, words: str, original: bytes = b"") -> web.StreamResponse:
        """`words` are tripcoil's own, which end the answer."""
        request, answer, api = self._request, self._answer, self._answer.api
        answer.check_client()
        if words:
            answer.is_changed = True
            answer.add(api.say(words))
        shown = [call for call in api.calls if call.answer is None]
        if answer.is_changed or self._hidden:
            self._keep_edits(words, shown)
        else:
            self._conversation.edits.answered(request, [], [])
        text = self._text + "".join(api.text) + words
        self._conversations.answered(self._conversation, request, text, shown, api.id, *self._ids)
        self._unsent = []
        return await answer.end(original)

    def _keep_edits(self, words: str, shown: list[Call]) -> None:
        request, api, edits = self._request, self._answer.api, self._conversation.edits
        refusals = api.answers(api.calls, None) if len(shown) < len(api.calls) else []
        last = [api.item("model", words)] if words and not shown else []
        edits.answered(request, self._hidden + api.items() + ([] if shown else refusals + last), api.calls)
        if request.is_stored:
            ids = {request.conversation} if request.conversation else {api.id, *self._ids}
            if api.done:
                edits.stored(ids, request.conversation or api.id, [*refusals, *last])
            else:  # the provider has no such response
                sent = request.items if self._items is None else self._items
                edits.stored(ids, self._follows, [*sent, *api.items(), *refusals, *last])
