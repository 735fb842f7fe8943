"""A session holds in the generator that entered it, wherever that runs, and nowhere else."""

import asyncio
import contextlib
import contextvars
import gc
import random
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from starlette.responses import StreamingResponse

import tripcoil
from tests.guard.support import Tools, attempt, refusal


class App:
    """`where()` makes a guarded read, and says which session a span that starts there is given."""

    def __init__(self, guard, provider):
        self.guard, self.tools, self._tracer = guard, Tools(guard), provider.get_tracer("app")
        self._serial = iter(range(10**6))

    def where(self):
        label = self._tracer.start_span("work").attributes.get("session.id")
        before = {name: self._calls(name) for name in "abcx"}
        self.tools.fetch(next(self._serial))
        assert [name for name in "abcx" if self._calls(name) > before[name]] == ([label] if label else [])
        return label

    async def awhere(self):
        await asyncio.sleep(0)
        return self.where()

    def stream(self, name, work=None):
        with self.guard.session(name, tenant=f"tenant-{name}"):
            while True:
                yield (work or self.where)()

    async def astream(self, name, work=None):
        async with self.guard.session(name):
            while True:
                yield await (work or self.awhere)()

    def _calls(self, name):
        return len(self.guard.session(name)._caller.local.recent)


@pytest.fixture
def app(rehearse, monkeypatch):
    provider = TracerProvider()
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return App(rehearse()[0], provider)


def in_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


async def respond(body, on_chunk=lambda chunks: None):
    chunks = []

    async def send(message):
        if message.get("body"):
            chunks.append(message["body"].decode())
            on_chunk(chunks)

    await StreamingResponse(body)({"type": "http", "asgi": {"spec_version": "2.4"}}, None, send)
    return chunks


async def test_a_kill_ends_a_streaming_response(app):
    def body():
        with app.guard.session("a"), contextlib.suppress(tripcoil.Stopped):
            for _ in range(50):
                yield app.where()

    chunks = await respond(body(), lambda chunks: len(chunks) == 3 and app.guard.override("kill", session="a"))
    assert chunks == ["a"] * 3


async def test_streaming_responses_side_by_side_get_their_own_results(app):
    @app.guard.tool(risk="R3")
    def export():
        return tripcoil.idempotency_key()

    def body(tenant):
        with app.guard.session("17", tenant=tenant):
            yield "working"
            yield export()

    responses = await asyncio.gather(*(respond(body(f"tenant-{each}")) for each in range(8)))
    assert len({chunks[1] for chunks in responses}) == 8


async def test_a_streaming_response_may_run_an_event_loop_or_a_sub_agent(app):
    def verify(session):
        with session.agent("verifier"):
            yield app.where()
            yield app.where()

    def body():
        with app.guard.session("a") as session:
            yield "working"
            yield asyncio.run(app.awhere())
            yield from verify(session)
            yield app.where()

    assert await respond(body()) == ["working", "a", "a", "a", "a"]
    recent = app.guard.session("a")._caller.local.recent
    assert [call.agent.name for call in recent] == ["", "verifier", "verifier", ""]


@pytest.mark.parametrize("seed", range(10))
def test_generators_keep_their_sessions_however_they_are_advanced(app, seed):
    chance, streams = random.Random(seed), {}

    def in_a_session(function, stream):
        with app.guard.session("x"):
            result = function(stream)
            assert app.where() == "x"
        return result

    def in_a_tool(function, stream):
        with app.guard.session("x"):
            return app.guard.tool(lambda n: function(stream), name="advance")(chance.random())

    drivers = [lambda f, s: f(s), in_thread, lambda f, s: contextvars.copy_context().run(f, s), in_a_session, in_a_tool]
    for _ in range(30):
        name, drive = chance.choice("abc"), chance.choice(drivers)
        if name in streams and chance.random() < 0.2:
            drive(lambda stream: stream.close(), streams.pop(name))
        else:
            assert drive(next, streams.setdefault(name, app.stream(name))) == name
        assert app.where() is None


def test_a_block_inside_a_generators_block_is_the_inner_one(app):
    def elsewhere():
        with app.guard.session("b"):
            return app.where(), in_thread(contextvars.copy_context().run, app.where)

    stream = app.stream("a", lambda: (*elsewhere(), app.where()))
    assert [next(stream), in_thread(next, stream)] == [("b", "b", "a")] * 2


async def test_async_generators_in_one_task_and_the_tasks_that_each_starts(app):
    async def work():
        return await app.awhere(), *await asyncio.gather(app.awhere(), asyncio.create_task(app.awhere()))

    async with contextlib.aclosing(app.astream("a", work)) as a, contextlib.aclosing(app.astream("b", work)) as b:
        for _ in range(2):
            assert await anext(a) == ("a",) * 3
            assert await asyncio.wait_for(anext(b), 5) == ("b",) * 3
            assert await work() == (None,) * 3
            with app.guard.session("c"):
                assert await anext(b) == ("b",) * 3
                assert await work() == ("c",) * 3


async def test_a_background_task_stays_in_the_session_while_its_generator_rests(app):
    go = asyncio.Event()

    async def later():
        await go.wait()
        return app.where(), await asyncio.to_thread(app.where)

    async def start():
        return asyncio.create_task(later())

    async with contextlib.aclosing(app.astream("a", start)) as a, contextlib.aclosing(app.astream("b", start)) as b:
        tasks = [await anext(a), await anext(b), await anext(a), await start()]
        go.set()
        assert await asyncio.gather(*tasks) == [("a", "a"), ("b", "b"), ("a", "a"), (None, None)]


async def test_the_applications_task_factory_goes_on_working(app):
    made = []

    def factory(loop, coroutine, **options):
        made.append(coroutine.__name__)
        return asyncio.Task(coroutine, loop=loop, **options)

    asyncio.get_running_loop().set_task_factory(factory)
    async with contextlib.aclosing(app.astream("a", lambda: asyncio.create_task(app.awhere()))) as stream:
        assert (await anext(stream), made) == ("a", ["awhere"])


async def test_a_thread_whose_session_cannot_be_told_may_not_write(app, caplog):
    async def write():
        return await asyncio.to_thread(attempt, app.tools.send_email, "ann")

    async with contextlib.aclosing(app.astream("a", write)) as a, contextlib.aclosing(app.astream("b", write)) as b:
        assert await anext(a) == {"sent": 1}
        for refused in await write(), await anext(b), await anext(a):
            assert "its session is not known" in refused.command.reason
    assert app.tools.ran["send_email"] == 1
    assert "send_email: its session is not known" in caplog.text


def wrappers(guard):
    @contextlib.contextmanager
    def managed():
        with guard.session("a"):
            yield

    @contextlib.contextmanager
    def delegating():
        yield from managed.__wrapped__()

    @contextlib.contextmanager
    def stacked():
        with contextlib.ExitStack() as stack:
            stack.enter_context(managed())
            yield

    def filled():
        stack = contextlib.ExitStack()
        stack.enter_context(guard.session("a"))
        return stack

    class Wrapper:
        def __enter__(self):
            self.stack = filled()

        def __exit__(self, *error):
            self.stack.close()

    return [managed, delegating, stacked, filled, Wrapper]


@pytest.mark.parametrize("kind", range(5))
def test_a_wrapper_hands_the_session_to_whoever_uses_it(app, kind):
    wrapper = wrappers(app.guard)[kind]
    with wrapper():
        assert app.where() == "a"

    def stream():
        with wrapper():
            yield app.where()
            yield app.where()

    chunks = stream()
    assert [next(chunks), app.where(), in_thread(next, chunks), *chunks, app.where()] == ["a", None, "a", None]


async def test_an_async_wrapper_does_too(app):
    @contextlib.asynccontextmanager
    async def managed():
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(app.guard.session("a"))
            yield

    async def stream():
        async with managed():
            yield await app.awhere()

    async with managed():
        assert await asyncio.create_task(app.awhere()) == "a"
    assert [(chunk, app.where()) async for chunk in stream()] == [("a", None)]


@pytest.fixture
def in_session(app):
    with app.guard.session("a"):
        yield


@pytest.fixture
async def in_async_session(app):
    async with app.guard.session("b"):
        yield


def test_a_fixture_hands_the_session_to_its_test(app, in_session):
    assert app.where() == "a"


async def test_an_async_fixture_does_too(app, in_async_session):
    assert app.where() == "b"


def test_an_abandoned_generator_is_let_go(app):
    class Request:
        def body(self):
            with app.guard.session("a"):
                yield

    request = Request()
    request.stream = request.body()
    next(request.stream)
    gone = weakref.ref(request)
    with app.guard.session("b"):
        del request
        gc.collect()
        assert (gone(), app.where()) == (None, "b")
    assert app.where() is None


def test_a_generator_that_is_consumed_after_its_session_is_outside_it(app, caplog):
    with app.guard.session("a"):
        stream = (refusal(app.tools.send_email, name) for name in ["ann"])
    assert "a generator must enter one itself" in next(stream).command.reason
    assert "send_email: it was called outside any session" in caplog.text


def test_a_plain_thread_is_stopped_if_every_session_that_it_could_work_for_is(app, caplog):
    with app.guard.session("a"):
        assert in_thread(refusal, app.tools.fetch, 1) is None
        app.guard.override("kill", session="a")
        assert in_thread(refusal, app.tools.fetch, 2).command.rule == "override.kill"
        with app.guard.session("b"):
            assert in_thread(refusal, app.tools.fetch, 3) is None
            assert "a session is stopped, and this call may be part of it" in caplog.text
    assert in_thread(refusal, app.tools.fetch, 4) is None
