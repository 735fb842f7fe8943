"""Calls that bring nothing new."""


def answered_question(s):
    s.user("What is the rate today?")
    for _ in s.loop(3, 8):
        s.call("fx", {"pair": "EURNOK"}, {"rate": 11.62, "request_id": s.hex(), "served_at": s.clock()})


def only_a_cache_buster_changes(s):
    s.user("Read the changelog.")
    page = s.text()
    for _ in s.loop(3, 8):
        s.call("http", {"url": f"https://docs.example/changes?_={s.random.randrange(10**9)}"}, page)


def only_the_remark_changes(s):
    s.user("Is the tree clean?")
    for _ in s.loop(3, 8):
        s.call("bash", {"command": "git branch", "description": " ".join(s.words(4))}, "* main")


def reworded_search_with_no_hits(s):
    s.user("Find the parking rules.")
    for _ in s.loop(4, 12):
        query = [s.pick("visitor", "guest"), s.pick("parking", "car park"), s.pick("rules", "policy", "permit")]
        s.call("wiki", {"q": " ".join([*query, s.pick("office", "site", "building")])}, "No results found.")


def german_searches(s):
    s.user("Wie lange ist die Kündigungsfrist?")
    hits = [s.text(2) for _ in range(5)]
    for _ in s.loop(4, 12):
        query = [
            s.pick("Frist", "Dauer"),
            s.pick("für", "bei"),
            s.pick("Kündigung", "Auszug"),
            s.pick("Miete", "Wohnung"),
        ]
        s.call("suche", {"anfrage": " ".join(query)}, "\n".join(s.random.sample(hits, 5)))


def cycle_of_three(s):
    s.user("Why is the order late?")
    for _ in s.loop(2, 4):
        s.call("order", {"id": 7}, "shipped by Nordfrakt")
        s.call("carrier", {"name": "Nordfrakt"}, "see the depot")
        s.call("depot", {"order": 7}, "see the order")


def file_rotates_among_versions(s):
    s.user("Make it build.")
    versions = [(s.text(), f"error: {s.text(1)}") for _ in range(3)]
    for number in s.loop(5, 10):
        text, complaint = versions[number % 3]
        s.call("write_file", {"path": "build.cfg", "content": text}, "written")
        s.call("make", {}, complaint, failed=True)


def plan_revised_back_and_forth(s):
    s.user("Plan the launch.")
    plans = [s.words(5), s.words(5)]
    for number in s.loop(4, 9):
        s.call("update_plan", {"steps": plans[number % 2]}, "Plan saved")


def reading_past_the_end(s):
    s.user("Read the log.")
    for number in range(4):
        s.call("shell", {"cmd": f"sed -n {number * 100},{number * 100 + 99}p app.log"}, s.text())
    for number in s.loop(4, 10):
        s.call("shell", {"cmd": f"sed -n {number * 100 + 300},{number * 100 + 399}p app.log"}, "")


def reading_past_the_end_with_the_line_in_the_complaint(s):
    s.user("Read the file.")
    for number in s.loop(4, 10):
        told = f"line {number * 100 + 401} is past the end"
        s.call("read_file", {"path": "a.py", "offset": number * 100 + 400}, told, failed=True)


def cursors_over_nothing(s):
    s.user("List the members.")
    cursor = None
    for _ in s.loop(4, 10):
        asked, cursor = cursor, "c4" + s.hex(8)
        s.call("members", {"cursor": asked}, {"members": [], "next": cursor})


def long_file_reread_in_shifted_windows(s):
    s.user("Refactor it.")
    lines = [f"{number} {s.text(1)}" for number in range(1000)]
    for number in s.loop(2, 3, rounds=6):
        for start in range(number * 3, 900, 60):
            s.call("view", {"path": "big.py", "from": start, "to": start + 60}, "\n".join(lines[start : start + 60]))


def endless_inspection(s):
    s.user("Commit it.")
    views = {
        "git diff": s.text(),
        "git log -3": s.text(3),
        "ls": "a.py b.py",
        "git status": "clean",
        "cat a.py": s.text(),
    }
    for command, view in views.items():
        s.call("bash", {"command": command}, view)
    for _ in s.loop(3, 12):
        command = s.pick(*views)
        s.call("bash", {"command": command}, views[command])


def one_batch_every_turn(s):
    s.user("Compare the four plans.")
    calls = [("plan_details", {"name": name}, s.text(3)) for name in s.words(4)]
    for _ in s.loop(2, 4):
        s.batch(calls)


def clicking_on_a_dead_page(s):
    s.user("Close the banner.")
    page = s.text()
    for _ in s.loop(3, 10):
        s.call("click", {"x": s.random.randrange(700, 800), "y": s.random.randrange(100, 200)}, "Clicked")
        s.call("snapshot", {}, page)


def reworded_search_with_one_short_answer(s):
    s.user("Can I send the shoes back?")
    wordings = [
        "return policy",
        "how to return shoes",
        "sending an order back",
        "refund rules",
        "can items be returned",
    ]
    for number in s.loop(4, 12):
        query = f"{wordings[number % 5]}{s.pick('', ' please', ' help')}"
        s.call("search_kb", {"query": query}, "Article 12: Shipping times")


def search_in_wordings_that_share_no_word(s):
    s.user("How do I get back in?")
    pages = [s.text(2) for _ in range(5)]
    for _ in s.loop(3, 14):
        hits = [{"text": page, "score": s.random.random()} for page in s.random.sample(pages, 4)]
        s.call("suchen", {"anfrage": " ".join(s.words(s.pick(3, 4, 5)))}, hits)


def acknowledgement_with_a_fresh_request_id(s):
    s.user("Is the service up? Give me its id.")
    for _ in s.loop(3, 8):
        s.call("ping", {}, {"status": "ok", "request_id": s.hex()})


def rereading_after_each_compaction_with_a_new_summary(s):
    files = {name: s.text() for name in s.words(14)}
    s.user("Port the module.")
    for _ in s.loop(2, 3, rounds=6):
        for name, text in files.items():
            s.call("read_file", {"path": name}, text)
        s.say(summary := s.text(4))
        s.user(f"This conversation goes on from a summary: {summary}", after=0.05)
