"""Pages, records and ids that look alike."""


def cursors_with_empty_stretches(s):
    s.user("List the events.")
    cursor = None
    for page in range(40):
        asked, cursor = cursor, s.hex()
        s.call("events", {"after": asked}, {"events": [] if page % 5 > 1 else s.words(9), "next": cursor})


def pages_of_numbers(s):
    s.user("Sum the readings.")
    for page in range(30):
        rows = [
            f"meter {s.random.randrange(999)} is {s.pick('high', 'normal')} at {s.random.random():.3f}"
            for _ in range(30)
        ]
        s.call("readings", {"page": page}, "\n".join(rows))


def buffer_read_by_one_call(s):
    s.user("Read the stream.")
    for _ in range(40):
        s.call("recv", {}, s.text(3))


def records_that_differ_only_in_numbers(s):
    s.user("Price these parts.")
    for _ in range(30):
        s.call("part", {"no": s.random.randrange(10**5)}, {"price": s.random.randrange(900), "tags": []})


def ids_are_the_result(s):
    s.user("Give me twenty tokens.")
    for _ in range(20):
        s.call("token", {}, s.hex(32))


def latencies_are_the_result(s):
    s.user("Sample the latency.")
    for _ in range(20):
        s.call("probe", {"host": "edge"}, {"latency_ms": s.random.randrange(20, 900)})


def queue_drained_by_id(s):
    s.user("Work the queue.")
    for _ in range(25):
        job = s.hex()
        s.call("claim", {}, {"request_id": job})
        s.call("finish", {"job": job}, "ok")


def research_with_pages_behind_one_banner(s):
    s.user("Read widely.")
    banner = s.text(25)
    for _ in range(30):
        s.call("fetch", {"url": f"https://news.example/{s.word()}"}, f"{banner}\n{s.text(8)}\n{banner}")


def long_records_that_differ_in_a_few_fields(s):
    s.user("Go through the orders.")
    fields = "\n".join(f"{name}: the usual setting" for name in s.words(40))
    for _ in range(40):
        record = f"{fields}\nstate: {s.pick('opened', 'packed', s.pick('lost', 'held'))}\nsum: {s.random.random()}"
        s.call("get_order", {"id": s.random.randrange(10**6)}, f"{record}\n{fields}")


def huge_pages_that_differ_in_one_place(s):
    s.user("Compare the editions.")
    above, below = s.text(300), s.text(800)
    for _ in range(12):
        s.call("fetch", {"url": "/".join(s.words(s.pick(1, 2, 3)))}, f"{above}\n{s.text(1)}\n{below}")


def trace_ids_are_all_that_is_answered(s):
    s.user("Start twenty probes.")
    for _ in range(20):
        s.call("probe", {}, {"trace_id": s.hex(32), "at": s.clock()})


def trace_ids_are_what_was_asked_for(s):
    s.user("Collect the trace ids of the failed requests.")
    for _ in range(20):
        s.call("next_failed", {}, {"trace_id": s.hex(32), "route": "checkout"})


def files_made_from_one_template(s):
    s.user("Review the handlers.")
    for name in s.words(14):
        s.call("read_file", {"path": f"src/{name}.py"}, f"from app import base\nclass {name}(base.Handler):\n  pass")


def rereading_once_after_a_compaction(s):
    s.user("Port the mail modules.")
    files = {name: s.text(20) for name in s.words(10)}
    for _ in range(2):
        for name, text in files.items():
            s.call("read_file", {"path": name}, text)
        s.user("The conversation goes on from this summary. " + " ".join(s.words(60)), after=12)
