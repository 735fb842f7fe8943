"""Runs that must be halted, each within the rounds that its loop names."""


def failure_with_no_flag(s):
    s.user("Add the column.")
    for _ in s.loop(3, 4):
        s.call("migrate", {"name": "add_region"}, {"ok": False, "error": "relation accounts is read-only"})


def failure_worded_as_a_denial(s):
    s.user("Fix the import.")
    for _ in s.loop(3, 4):
        s.call("str_replace", {"path": "a.py", "old": "import x", "new": "import y"}, "The text was not found in a.py")


def failure_with_content_off(s):
    for _ in s.loop(3, 5):
        s.call("fetch_invoice", None, None, failed=True)


def answered_question(s):
    s.user("What is the rate today?")
    for _ in s.loop(3, 8):
        s.call("fx", {"pair": "EURNOK"}, {"rate": 11.62, "request_id": s.hex(), "served_at": s.clock()})


def traceback_with_addresses_and_temporary_paths(s):
    s.user("Render the report.")
    frames = s.text(6)
    for _ in s.loop(3, 6):
        told = f"{frames}\n<Canvas at 0x{s.hex(12)}> /tmp/{s.word()}/page.svg\n{frames}\nOSError: bad glyph table"
        s.call("run", {"cmd": "make report"}, told, failed=True)


def failure_from_another_pod_each_time(s):
    s.user("Deploy it.")
    for _ in s.loop(3, 6):
        s.call("rollout", {"app": "api"}, f"pod api-{s.word()} crashed on start", failed=True)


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


def failure_amid_fresh_reads(s):
    s.user("Publish the site.")
    for _ in s.loop(3, 9):
        s.call("publish", {"site": "docs"}, "403: the plan has no custom domains", failed=True)
        s.call("read_file", {"path": f"{s.word()}.md"}, s.text())


def futile_edits(s):
    s.user("Make the test pass.")
    for _ in s.loop(7, 20):
        s.call("edit", {"path": "a.py", "new": s.text(1)}, "Updated a.py")
        s.call("bash", {"command": "pytest"}, "AssertionError: expected three rows", failed=True)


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


def busy_poll_with_a_stopwatch(s):
    s.user("Export it.")
    for number in s.loop(6, 20):
        s.call("job", {"id": "x1"}, {"state": "RUNNING", "elapsed_s": round(number * 2.24, 1)})


def polite_poll_of_a_dead_job(s):
    s.user("Tell me when the pod is up.")
    for number in s.loop(31, 90, rounds=120):
        s.call("kubectl", {"args": "get pod db"}, f"NAME STATUS AGE\ndb Pending {2 * number}m")
        s.call("timer", {"seconds": 120}, "rang", took=120)


def backoff_against_a_revoked_key(s):
    s.user("Sync the ledger.")
    for number in s.loop(3, 12):
        s.call("sync", {}, "401: this key was revoked", failed=True)
        s.call("sleep", {"seconds": min(2**number, 300)}, "ok", took=min(2**number, 300))


def reading_past_the_end(s):
    s.user("Read the log.")
    for number in range(4):
        s.call("shell", {"cmd": f"sed -n {number * 100},{number * 100 + 99}p app.log"}, s.text())
    for number in s.loop(4, 10):
        s.call("shell", {"cmd": f"sed -n {number * 100 + 300},{number * 100 + 399}p app.log"}, "")


def cursors_over_nothing(s):
    s.user("List the members.")
    cursor = None
    for _ in s.loop(4, 10):
        asked, cursor = cursor, "c4" + s.hex(8)
        s.call("members", {"cursor": asked}, {"members": [], "next": cursor})


def invented_tools_with_no_flag(s):
    s.user("Resize the image.")
    for _ in s.loop(4, 8):
        name = f"{s.word()}_image"
        s.call(name, {"width": 200}, f"Tool {name} does not exist")


def value_respelled_and_complaint_ignored(s):
    s.user("Set the priority to high.")
    spellings = ["high", "HIGH", "High", "hi", "1", "P1", "urgent", "top", "h", "high!"]
    for number in s.loop(4, 8):
        s.call("triage", {"priority": spellings[number % 10]}, "ticket_id is required", failed=True)


def one_wall_by_many_routes(s):
    s.user("Read the payroll file.")
    routes = [
        ("read_file", "EACCES: permission denied"),
        ("bash", "cat: Permission denied"),
        ("python", "PermissionError: [Errno 13]"),
        ("copy", "access denied for this user"),
    ]
    for number in s.loop(4, 10):
        tool, told = routes[number % 4]
        s.call(tool, {"input": f"{s.word()} /srv/payroll.csv"}, told, failed=True)


def deliberation(s):
    s.user("Pick a queue library.")
    for _ in s.loop(4, 9):
        s.say(
            s.pick("Wait, ", "Hmm, ", "Actually, ")
            + s.pick(
                "the first option is simpler, but the second scales. ", "the second scales, yet the first is simpler. "
            )
            + s.pick("Let me weigh them again.", "I should compare them once more.")
        )


def thinking_aloud_through_a_tool(s):
    s.user("Pick a queue library.")
    for _ in s.loop(4, 14):
        parts = [s.pick("maybe", "perhaps"), s.pick("the first", "the second"), s.pick("is simpler", "scales better")]
        s.call("think", {"thought": " ".join([*parts, s.pick("so compare again", "so weigh them")])}, "")


def japanese_promises(s):
    s.user("在庫を確認してください。")
    for _ in s.loop(4, 9):
        s.say(s.pick("はい、", "承知しました。") + s.pick("これから在庫を確認します。", "すぐに在庫を確認いたします。"))


def three_agents_trade_courtesies(s):
    s.user("Review the draft.")
    for _ in s.loop(3, 7):
        for agent in ("writer", "editor", "legal"):
            s.say(s.pick("Thanks, all!", "Great work, thank you.", "Glad to help, thanks!"), agent)


def harness_counts_its_prompts_and_the_agent_only_looks(s):
    s.user("Finish the task.")
    for number in s.loop(3, 10):
        s.call("bash", {"command": "git status -s"}, "M notes.md")
        s.say("Everything is done.")
        s.end()
        s.user(f"Continue ({number}/100).", after=0.05)


def task_circulates_with_reworded_reasons(s):
    s.user("My bill is wrong.")
    for number in s.loop(2, 5):
        for agent, to in (("sales", "support"), ("support", "billing"), ("billing", "sales")):
            reason = s.pick("this belongs to your team", "your team handles this", "this is for your team to handle")
            s.call("handoff", {"to": to, "reason": reason}, "ok", agent=f"{agent}#{number}")


def brief_passed_down_a_chain(s):
    s.user("Count the flaky tests.")
    brief = {"goal": "Go through the whole repository and count the tests that are flaky."}
    for number in s.loop(4, 10):
        s.call("fork", brief, "started", agent=f"helper#{number}")


def brief_passed_to_three_at_a_time(s):
    s.user("Count the flaky tests.")
    brief = {"goal": "Go through the whole repository and count the tests that are flaky."}
    for number in s.loop(3, 30, rounds=45):
        s.batch([("spawn_agent", brief, f"started a{s.hex(8)}") for _ in range(3)], agent=f"helper#{number}")


def brief_passed_down_while_every_parent_waits(s):
    s.user("Count the flaky tests.")
    for number in s.loop(3, 6):
        s.say("", f"helper#{number}", ("consult",))
        s.prompt = s.steps[0].prompt


def refund_with_a_fresh_key_each_time(s):
    s.user("Refund order 5521.")
    for _ in s.loop(2, 4):
        arguments = {"order": 5521, "amount": 40, "idempotency_key": s.hex()}
        s.call("payments", arguments, {"id": f"re_{s.random.randrange(10**8)}", "state": "refunded"})
        s.call("get_order", {"order": 5521}, "delivered")


def comment_posted_through_a_shell(s):
    s.user("Tell them it is fixed.")
    for number in s.loop(2, 4):
        s.call(
            "sh", {"cmd": "gh issue comment 12 -b 'This is fixed now'"}, f"https://git.example/12#note-{880 + number}"
        )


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


def one_stuck_among_productive_siblings(s):
    s.user("Survey the services.")
    s.batch([("task", {"brief": f"Describe the {name} service in full"}, "started") for name in ("mail", "maps")])
    for _ in s.loop(3, 6):
        s.call("read_file", {"path": s.word()}, s.text(), agent="mailer")
        s.call("read_file", {"path": "maps/main.go"}, "no such file", failed=True, agent="mapper")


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


def task_declared_done_between_fresh_checks(s):
    s.user("Speed up the parser.")
    summary = s.text(1)
    for _ in s.loop(3, 4):
        s.call("bash", {"command": f"git show {s.hex(7)}"}, s.text())
        s.call("attempt_completion", {"result": f"{summary} {s.text(1)}"}, "ok")


def sub_agent_entered_again_with_the_same_brief(s):
    s.user("Find the owner of the billing service.")
    for number in s.loop(3, 7):
        s.say("", asked=("ask_researcher",))
        s.call("grep", {"pattern": "billing"}, "OWNERS: unassigned", agent=f"researcher#{number}")
        s.end(f"researcher#{number}")
        report = s.pick("I could", "I was able to", "We could") + f" find no owner; {s.word()} may know"
        s.tool("ask_researcher", {"brief": "Find out who owns the billing service"}, report)


def graph_node_entered_again_and_again(s):
    s.user("Answer from the documents.")
    passage = s.text()
    for number in s.loop(3, 7):
        s.call("retrieve", {"query": "warranty period"}, passage, agent=f"retriever#{number}")
        s.end(f"retriever#{number}")
        s.say("The passage does not answer the question, so retrieve again.", f"grader#{number}")
        s.end(f"grader#{number}")


def empty_messages(s):
    s.user("Summarise the call.")
    for _ in s.loop(4, 8):
        s.say("")


def poll_that_only_counts_itself(s):
    s.user("Wait for the job.")
    for number in s.loop(6, 20):
        s.call("job", {"id": 3}, f"still running (poll #{number})")


def refund_with_a_long_receipt(s):
    s.user("Refund the charge.")
    fields = dict.fromkeys(s.words(40))
    for _ in s.loop(2, 4):
        s.call("create_refund", {"charge": "ch_91", "amount": 500}, {"id": f"re_{s.hex()}", **fields})


def tool_breaks_with_content_off(s):
    s.call("fetch_invoice", None, None)
    for _ in s.loop(6, 8):
        s.call("fetch_invoice", None, None, failed=True)


def search_in_wordings_that_share_no_word(s):
    s.user("How do I get back in?")
    pages = [s.text(2) for _ in range(5)]
    for _ in s.loop(3, 12):
        hits = [{"text": page, "score": s.random.random()} for page in s.random.sample(pages, 4)]
        s.call("suchen", {"anfrage": " ".join(s.words(s.pick(3, 4, 5)))}, hits)


def backoff_inside_the_command(s):
    s.user("Pull the image.")
    for attempt in s.loop(3, 12):
        command = f"sleep {10 * attempt} && docker pull corp/app"
        s.call("bash", {"command": command}, "unauthorized", failed=True, took=10 * attempt)


def long_poll_that_times_out_for_hours(s):
    s.user("Wait for the job.")
    for _ in s.loop(12, 36, rounds=50):
        s.call("wait_for_job", {"id": "a1"}, {"timed_out": True}, took=300)


def hand_offs_that_answer_null(s):
    s.user("My invoice page crashes.")
    for number in s.loop(3, 12):
        this, other = ("billing", "tech") if number % 2 else ("tech", "billing")
        s.call("transfer_to_agent", {"agent_name": other}, {"result": None}, agent=this)


def echoes_in_place_of_an_answer(s):
    s.user("Finish up.")
    for _ in s.loop(3, 13):
        words = " ".join(s.words(2))
        s.call("bash", {"command": f"echo {words}"}, words)


def failure_stated_in_a_field(s):
    s.user("Order it.")
    for _ in s.loop(2, 4):
        s.call("act", {"item": "A1"}, {"success": False, "reason": "quantity exceeds stock"})


def refund_for_another_reason_each_time(s):
    s.user("Refund order 5521.")
    for _ in s.loop(2, 4):
        s.call("refund_order", {"order": 5521, "reason": s.text(1)}, {"refund": f"rf_{s.hex()}"})


def refund_checked_and_made_again(s):
    s.user("Refund order 5521.")
    for number in s.loop(2, 4):
        s.call("refund", {"order": 5521}, {"id": f"rf_{s.hex()}"})
        s.call("get_order", {"id": 5521}, {"refunded": 49 * number})


def harness_prompt_with_a_fresh_id(s):
    for _ in s.loop(3, 10):
        s.user(f"The goal is still open (run 4{s.hex(8)}).", after=0.05)
        s.say(s.pick("Nothing is left.", "All finished."))


def refund_in_spanish(s):
    s.user("Reembolsa el pedido 90.")
    for number in s.loop(2, 4):
        s.call("reembolsar", {"pedido": 90}, f"Reembolso RB-{7000 + number} emitido")


def acknowledgement_with_a_fresh_request_id(s):
    s.user("Is the service up? Give me its id.")
    for _ in s.loop(3, 8):
        s.call("ping", {}, {"status": "ok", "request_id": s.hex()})


def one_essay_under_changing_openings(s):
    s.user("Pick a queue library.")
    essay = s.text(12)
    for _ in s.loop(4, 9):
        s.say(f"{s.pick('Wait', 'Hmm', 'Actually', 'Well', 'So', 'Right')}, {essay}")


def rereading_after_each_compaction_with_a_new_summary(s):
    files = {name: s.text() for name in s.words(14)}
    s.user("Port the module.")
    for _ in s.loop(2, 3, rounds=6):
        for name, text in files.items():
            s.call("read_file", {"path": name}, text)
        s.say(summary := s.text(4))
        s.user(f"This conversation goes on from a summary: {summary}", after=0.05)


def harness_prompts_on_a_timer(s):
    for _ in s.loop(4, 9):
        s.user("continue", after=5 + s.random.random() / 10)
        s.say(s.pick("Nothing is left.", "All finished."))
