"""Runs that repeat themselves for a good reason, and must not be halted."""


def countdown_poll(s):
    s.user("Wait for the copy.")
    for left in range(200, 0, -5):
        s.call("copy_state", {}, f"copying, about {left}s remaining")


def poll_of_a_position_in_a_film(s):
    s.user("Encode it.")
    for second in range(0, 900, 25):
        s.call("tail", {"file": "encode.log"}, f"time=00:{second // 60:02}:{second % 60:02}.00")


def poll_with_one_number_deep_inside(s):
    s.user("Watch the import.")
    above, below = s.text(), s.text()
    for rows in range(30):
        s.call("report", {"id": 4}, f"{above}\nrows {rows // 2 * 500}\n{below}")


def flagged_poll_that_moves(s):
    s.user("Wait for the cluster.")
    for nodes in range(20):
        s.call("health", {}, f"not ready: {nodes} of 20 nodes", failed=True)


def patient_poll_with_silent_waits(s):
    s.user("Warte auf den Bau.")
    for _ in range(30):
        s.call("stand", {"auftrag": 9}, "Bau dauert an", after=60)


def patient_poll_for_a_file(s):
    s.user("Wait for the export.")
    for _ in range(30):
        s.call("bash", {"command": "sleep 40"}, "", took=40)
        s.call("bash", {"command": "ls out/export.csv"}, "ls: cannot access: No such file", failed=True)


def long_poll(s):
    s.user("Wait for the build.")
    for _ in range(30):
        s.call("build_result", {"id": "b2"}, {"conclusion": None, "phase": "compile"}, took=60)


def hasty_poll_in_another_language(s):
    s.user("Traduis le fichier.")
    for job in s.words(3):
        s.call("lancer", {"fichier": job}, f"tâche {s.hex(6)}")
        for _ in range(5):
            s.call("etat", {"tache": job}, "patientez")
        s.call("etat", {"tache": job}, s.text())


def hasty_poll_of_two_things(s):
    s.user("Run the checks.")
    for _ in range(5):
        s.call("bash", {"command": "gh run view 88 --json status"}, '{"status": "in_progress"}')
        s.call("bash", {"command": "gh run view 88 --log | tail"}, "")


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


def invented_items_with_a_wordy_acknowledgement(s):
    s.user("Seed the shop with test products.")
    told = "The item is now part of the catalogue and will be visible to shoppers once the nightly index has run again."
    for name in s.words(40):
        s.call("catalogue", {"name": name, "kind": "test"}, told)


def silent_shell_commands(s):
    s.user("Lay out the project.")
    for name in s.words(30):
        s.call("bash", {"command": s.pick(f"mkdir {name}", f"touch src/{name}.py", f"chmod +x bin/{name}")}, "")


def acknowledgement_that_mentions_errors(s):
    s.user("Translate the labels.")
    for name in s.words(30):
        s.call("i18n", {"key": name, "value": s.word()}, {"ok": True, "error": None, "warnings": []})


def lookups_that_the_user_listed(s):
    names = s.words(24)
    s.user(f"Check that none of these is taken: {', '.join(names)}")
    for name in names:
        s.call("whois", {"domain": f"{name}.example"}, "404 not found", failed=True)


def lookups_over_a_range(s):
    s.user("Are there disputes on orders 301-324?")
    for number in range(301, 325):
        s.call("disputes", {"order": number}, "[]" if number > 302 else s.text(1))


def audit_for_things_that_should_be_absent(s):
    s.user("Make sure that no deprecated call is left.")
    for name in s.words(20):
        s.call("grep", {"pattern": name, "path": "src"}, "No matches found")


def same_failure_after_six_shell_edits(s):
    s.user("Fix the test.")
    for number in range(6):
        s.call("bash", {"command": f"sed -i 's/limit = {number * number}/limit = {(number + 1) ** 2}/' a.py"}, "")
        s.call("bash", {"command": "pytest"}, "AssertionError: too many rows", failed=True)


def failure_blocked_by_nothing_then_worked_on(s):
    s.user("Fix the test.")
    s.call("bash", {"command": "pytest"}, "AssertionError: too many rows", failed=True)
    for _ in range(6):
        s.call("bash", {"command": "pytest"}, "AssertionError: too many rows", failed=True)
        s.call("read_file", {"path": s.word()}, s.text())
        s.call("edit", {"path": "a.py", "new": s.text(1)}, "Updated")


def five_checks_after_each_change(s):
    s.user("Tidy every module.")
    for name in s.words(15):
        s.call("bash", {"command": f"tidy --write src/{name}.ts"}, "")
        for check in ("lint", "types", "test", "build", "size"):
            s.call("bash", {"command": f"npm run {check}"}, f"{check} ok")


def keys_pressed_between_looks(s):
    s.user("Page through the slides.")
    for _ in range(20):
        for _ in range(3):
            s.call("send_keys", {"keys": "Down"}, "ok")
        s.call("screen", {}, s.text(2))


def every_item_fails_twice_first(s):
    s.user("Upload the photos.")
    for name in s.words(12):
        for _ in range(2):
            s.call("upload", {"file": name}, "503 Service Unavailable", failed=True)
        s.call("upload", {"file": name}, "ok")


def backoff_in_the_agents_own_code(s):
    s.user("Fetch the report.")
    for attempt in range(7):
        s.call("report", {}, "rate limit reached", failed=True, after=2**attempt)
    s.call("report", {}, s.text())


def batch_is_rate_limited_and_tried_again(s):
    s.user("Get every price.")
    names = s.words(12)
    for _ in range(2):
        s.batch([("price", {"of": name}, "429") for name in names], failed=True)
    s.batch([("price", {"of": name}, s.text(1)) for name in names])


def one_bad_batch_over_many_tools(s):
    s.user("Collect the metrics.")
    s.batch([(name, {"day": "today"}, "day must be a date") for name in s.words(12)], failed=True)


def person_asks_again(s):
    for _ in range(12):
        s.user("And now?", after=6)
        s.call("door", {}, "error: sensor offline", failed=True)
        s.say("The sensor is still offline.")


def harness_drives_real_work(s):
    for _ in range(20):
        s.user("Continue.", after=0.05)
        s.call("todo_list", {}, "work through the files")
        s.call("write_file", {"path": s.word(), "content": s.text()}, "written")
        s.say("One more is done.")


def harness_drives_a_long_text(s):
    for _ in range(20):
        s.user("Continue.", after=0.05)
        s.say(s.text(30))


def workers_one_after_another(s):
    s.user("Check each region.")
    for number, region in enumerate(s.words(12)):
        s.call("dispatch", {"brief": f"Check the backups of region {region} and report"}, "started")
        s.call("read_file", {"path": "RUNBOOK"}, "no such file", failed=True, agent=f"worker#{number}")
        s.say("All good.", f"worker#{number}")
        s.end(f"worker#{number}")


def two_levels_with_narrower_briefs(s):
    s.user("Audit the repository for unsafe queries.")
    areas = s.words(5)
    s.batch([("task", {"brief": f"Audit src/{area} for unsafe queries and report"}, "started") for area in areas])
    for area in areas:
        briefs = [{"brief": f"Audit src/{area}/{file} for unsafe queries and report"} for file in s.words(4)]
        s.batch([("task", brief, "started") for brief in briefs], agent=f"auditor#{area}")
    for number in range(20):
        s.call("read_file", {"path": "README"}, "Use the query builder.", agent=f"auditor#{number}")


def supervisor_routes_to_a_worker_that_gets_on(s):
    s.user("Write the handbook.")
    for number in range(15):
        s.call("transfer_to_writer", {}, "Transferred", agent=f"supervisor#{number}")
        s.call("write_file", {"path": s.word(), "content": s.text()}, "written", agent=f"writer#{number}")
        s.call("transfer_back_to_supervisor", {}, "Transferred", agent=f"writer#{number}")


def lead_checks_on_a_busy_helper(s):
    s.user("Index the archive.")
    s.call("launch", {"goal": "Read every file in the archive and index it"}, "launched")
    for _ in range(20):
        s.call("read_file", {"path": s.word()}, s.text(), agent="indexer")
        s.call("inbox", {}, "[]")


def hand_offs_that_each_make_a_point(s):
    s.user("Agree on a design.")
    for _ in range(10):
        s.call("transfer_to_critic", {}, "ok", agent="author", saying=s.text(2))
        s.call("transfer_to_author", {}, "ok", agent="critic", saying=s.text(2))


def options_that_an_error_listed(s):
    s.user("Start a machine anywhere.")
    zones = [f"{region}-{letter}" for region in s.words(4) for letter in "abc"]
    s.call("boot", {}, f"zone is required: {' '.join(zones)}", failed=True)
    for zone in zones:
        s.call("boot", {"zone": zone}, "out of capacity", failed=True)


def options_from_a_long_list(s):
    s.user("Book any room.")
    rooms = [
        {"id": f"R{s.random.randrange(10**4)}", "name": s.word(), "floor": s.random.randrange(9)} for _ in range(24)
    ]
    s.call("rooms", {}, rooms)
    for room in rooms:
        s.call("book_room", {"room": room["id"], "at": "14:00"}, "409: taken", failed=True)


def rereading_before_new_work(s):
    s.user("Write the endpoints.")
    files = {name: s.text() for name in s.words(5)}
    for _ in range(8):
        for name, text in files.items():
            s.call("bash", {"command": f"cat {name}"}, text)
        s.call("bash", {"command": f"cat > {s.word()} <<END\n{s.text()}\nEND"}, "")


def long_arguments_that_differ_at_the_end(s):
    s.user("Load the rows.")
    preamble = s.text(60)
    for name in s.words(25):
        s.call("sql", {"statement": f"{preamble} values ('{name}')"}, "INSERT 0 1")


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


def one_notice_about_many_people(s):
    s.user("Announce each new colleague.")
    people = [f"{s.word()} {s.word()} of {s.pick('sales', 'legal', 'design')}" for _ in range(15)]
    s.call("starters", {}, people)
    for person in people:
        arguments = {"channel": "general", "text": f"Please welcome {person}, who starts on Monday."}
        s.call("post_message", arguments, {"ok": True, "id": s.hex()})


def different_messages_to_one_person(s):
    s.user("Send Ana the chapters.")
    for _ in range(10):
        s.call("send_email", {"to": "ana@example.com", "body": s.text(4)}, f"sent {s.hex()}")


def one_letter_written_out_for_many(s):
    names = s.words(12)
    s.user(f"Write a thank-you note to each of {', '.join(names)}.")
    for name in names:
        s.say(f"Dear {name}, thank you for coming to our wedding and for your generous gift.")


def long_debate(s):
    s.user("Debate the motion.")
    for _ in range(15):
        for agent in ("for", "against"):
            s.say(f"Thank you, but I think that the motion misses this: {s.text(2)}", agent)


def try_and_undo(s):
    s.user("Find which change breaks the build.")
    for name in s.words(10):
        s.call("edit", {"path": "flags.cfg", "new": f"{name} = off"}, "Updated")
        s.call("bash", {"command": "make"}, "link error: undefined symbol", failed=True)
        s.call("bash", {"command": "git checkout flags.cfg"}, "")


def each_error_names_the_next_field(s):
    s.user("Register the company.")
    arguments = {}
    for name in s.words(10):
        s.call("register", dict(arguments), f"missing field: {name}", failed=True)
        arguments[name] = s.word()


def listed_items_looked_up_and_ticked_off_through_one_shell(s):
    names = s.words(24)
    s.user("Delete the unused icons.")
    s.call("bash", {"command": "ls icons"}, " ".join(f"{name}.svg" for name in names))
    for name in names:
        s.call("bash", {"command": f"grep -rn {name}.svg src"}, "", failed=True)
        s.call("bash", {"command": f"git rm -q icons/{name}.svg"}, "")


def listed_people_who_share_names(s):
    first, last = s.words(5), s.words(5)
    people = s.random.sample([f"{one} {other}" for one in first for other in last], 24)
    s.user("Screen the guests.")
    s.call("guests", {}, people)
    for person in people:
        s.call("search_watchlist", {"name": person, "page": 1}, "No match")


def every_listed_item_against_every_listed_place(s):
    s.user("See which services lack alarms in north, south, east and west.")
    services = s.words(6)
    s.call("services", {}, services)
    for service in services:
        for region in ("north", "south", "east", "west"):
            s.call("list_alarms", {"service": service, "region": region}, [])


def small_listed_ids(s):
    s.user("Find a free locker.")
    s.call("lockers", {}, list(range(1, 13)))
    for number in range(1, 12):
        s.call("reserve", {"locker": number}, "occupied", failed=True)


def listed_items_with_a_remark_on_each(s):
    hosts = s.words(14)
    s.user(f"Try these mirrors: {' '.join(hosts)}")
    for host in hosts:
        arguments = {"command": f"curl -f https://{host}.example/pkg", "description": " ".join(s.words(3))}
        s.call("bash", arguments, f"curl: (7) Failed to connect to {host}.example", failed=True)


def batch_with_a_long_constant_reply(s):
    s.user("Tag the photos.")
    reply = s.text(10)
    for number in range(30):
        s.call("gallery", {"photo": 5000 + number, "tag": "holiday"}, reply)


def check_that_fails_as_hoped_after_each_change(s):
    s.user("Remove each debug flag.")
    for name in s.words(14):
        s.call("edit", {"path": f"{name}.py", "old": "DEBUG = True", "new": ""}, "Updated")
        s.call("bash", {"command": "git grep -q DEBUG_LEFTOVER"}, "", failed=True)


def agents_started_by_code_a_few_at_a_time(s):
    s.user("Review every file.")
    for number in range(30):
        s.say("", f"reviewer#{number}", ("read_file",))
        s.steps[-1].start -= 3
        s.prompt = s.steps[0].prompt
        if number >= 3:
            s.tool("read_file", {"path": s.word()}, s.text(), agent=f"reviewer#{number - 3}")
            s.end(f"reviewer#{number - 3}")


def nine_in_ten_listed_items_get_the_usual_answer(s):
    s.user("Check every certificate.")
    hosts = s.words(60)
    s.call("hosts", {}, hosts)
    usual = "The certificate chain is complete and trusted, it covers this host, and it is far from its end date."
    for number, host in enumerate(hosts):
        s.call("check_certificate", {"host": host}, usual if number % 10 else s.text(2))


def answer_resubmitted_after_each_new_objection(s):
    s.user("Solve the puzzle.")
    for _ in range(6):
        s.call("final_answer", {"answer": s.text(1)}, f"Wrong: {s.text(1)}")


def sub_agent_asked_for_the_next_part_each_time(s):
    s.user("Write the book.")
    for number in range(12):
        s.say("", asked=("ask_writer",))
        s.call("write_file", {"path": s.word(), "content": s.text()}, "written", agent=f"writer#{number}")
        s.end(f"writer#{number}")
        s.tool("ask_writer", {"brief": "Write the next chapter that is missing"}, "Done.")


def constant_check_through_a_job_of_many_hours(s):
    s.user("Process every sample.")
    for name in s.words(40):
        s.call("bash", {"command": f"align {name}"}, f"{s.random.randrange(10**6)} reads", took=600)
        s.call("bash", {"command": "quota"}, "within limits")


def one_long_sleep_between_two_looks(s):
    s.user("Look again in two hours.")
    s.call("inbox", {}, "0 unread")
    s.call("sleep", {"minutes": 120}, "ok", took=7200)
    s.call("inbox", {}, "0 unread")


def long_records_that_differ_in_a_few_fields(s):
    s.user("Go through the orders.")
    fields = "\n".join(f"{name}: the usual setting" for name in s.words(40))
    for _ in range(40):
        record = f"{fields}\nstate: {s.pick('opened', 'packed', s.pick('lost', 'held'))}\nsum: {s.random.random()}"
        s.call("get_order", {"id": s.random.randrange(10**6)}, f"{record}\n{fields}")


def listed_numbers_of_which_only_the_first_have_anything(s):
    s.user("Look for complaints.")
    s.call("accounts", {}, list(range(101, 125)))
    for number in range(101, 125):
        s.call("complaints", {"account": number}, [] if number > 102 else s.words(5))


def reviewer_approves_each_new_part(s):
    s.user("Write the guide.")
    for _ in range(12):
        s.say(s.text(10), "writer")
        s.say("Approved. Next part, please.", "reviewer")


def huge_pages_that_differ_in_one_place(s):
    s.user("Compare the editions.")
    above, below = s.text(300), s.text(800)
    for _ in range(12):
        s.call("fetch", {"url": "/".join(s.words(s.pick(1, 2, 3)))}, f"{above}\n{s.text(1)}\n{below}")


def poll_that_says_not_yet_in_spanish(s):
    s.user("Espera el informe.")
    for _ in range(25):
        s.call("resultado", {"id": 4}, "Todavía no está listo", failed=True, took=50)


def poll_with_the_pause_before_the_model_call(s):
    s.user("Wait for the approval.")
    for _ in range(28):
        s.call("approval", {"id": 8}, {"approved": False, "reviewer": "ops"})
        s.now += 90


def backoff_before_the_model_call(s):
    s.user("Get the data.")
    for attempt in range(7):
        s.call("api", {"path": "/x"}, {"error": "rate_limited"})
        s.now += 2**attempt


def every_page_fails_twice_first(s):
    s.user("Get these pages.")
    for host in s.words(12):
        for _ in range(2):
            s.call("get", {"url": f"https://{host}.example"}, "502 Bad Gateway", failed=True)
        s.call("get", {"url": f"https://{host}.example"}, s.text())


def five_opinions_on_one_brief(s):
    s.user("Get five independent reviews.")
    brief = {"message": "Review the change and report what you find."}
    s.batch([("spawn_agent", brief, {"id": s.hex()}) for _ in range(5)])


def haggling(s):
    s.user("Agree a price.")
    for step in range(0, 160, 20):
        s.say(f"I can offer {600 + step} euros.", "buyer")
        s.say(f"I could come down to {930 - step} euros.", "seller")


def tables_that_differ_in_their_figures(s):
    s.user("Make a table for each shop.")
    for _ in range(20):
        s.say("\n".join(f"| {month} | {s.random.randrange(9000)} |" for month in ("Jan", "Feb", "Mar")))


def eight_checks_after_each_silent_change(s):
    s.user("Tidy every module.")
    checks = s.words(8)
    for name in s.words(6):
        s.call("bash", {"command": f"tidy --write src/{name}.ts"}, "")
        for check in checks:
            s.call("bash", {"command": f"npm run {check}"}, f"{check} ok")


def each_part_reported_done(s):
    s.user("Work through the plan.")
    for _ in range(8):
        s.call("bash", {"command": s.text(1)}, s.text())
        s.call("step_done", {"summary": s.text(1)}, "ok")


def completion_confirmed_when_asked(s):
    s.user("Fix it.")
    for _ in range(2):
        s.call("task_done", {"summary": "The bug is fixed and the tests pass."}, "ok")
    s.say("Done.")


def five_checks_after_each_change_that_prints(s):
    s.user("Format every module.")
    checks = {name: s.text(1) for name in s.words(5)}
    for name in s.words(10):
        s.call("bash", {"command": f"fmt {name}.ts"}, s.text(1))
        for check, answer in checks.items():
            s.call("bash", {"command": f"npm run {check}"}, answer)


def gauge_that_stalls_for_a_while(s):
    s.user("Drain the queue.")
    for depth in (900, 750, 610, *[480] * 8, 200, 0):
        s.call("queue_depth", {}, depth)


def lookups_of_days_that_nobody_listed(s):
    s.user("Look for conflicts on each weekday in March.")
    for day in (day for day in range(2, 32) if day % 7 > 1):
        s.call("events", {"date": f"2026-03-{day:02}"}, {"events": []})


def integrity_checks_in_several_forms(s):
    s.user("Check the data.")
    tables = {table: s.word() for table in s.words(20)}
    s.call("schema", {}, tables)
    for table, column in tables.items():
        test = s.pick("IS NULL", "< 0", "NOT IN (SELECT id FROM users)")
        s.call("sql", {"q": f"SELECT id FROM {table} WHERE {column} {test}"}, "(0 rows)")


def each_error_blames_another_column(s):
    s.user("Get the query right.")
    columns = s.words(9)
    for at, column in enumerate(columns):
        query = f"select {', '.join([f'{each}_id' for each in columns[:at]] + columns[at:])} from t"
        s.call("sql", {"q": query}, f'column "{column}" does not exist', failed=True)


def critic_who_quotes_the_draft(s):
    s.user("Polish the text.")
    draft = s.words(50)
    for at in range(0, 48, 6):
        s.say(" ".join(draft), "writer")
        s.say(f"Rework this: {' '.join(draft[at : at + 6])}", "critic")
        draft[at : at + 6] = s.words(6)


def trace_ids_are_all_that_is_answered(s):
    s.user("Start twenty probes.")
    for _ in range(20):
        s.call("probe", {}, {"trace_id": s.hex(32), "at": s.clock()})


def trace_ids_are_what_was_asked_for(s):
    s.user("Collect the trace ids of the failed requests.")
    for _ in range(20):
        s.call("next_failed", {}, {"trace_id": s.hex(32), "route": "checkout"})


def long_letter_written_out_for_more_people_than_are_remembered(s):
    people, letter = [f"{s.word()} {s.word()}" for _ in range(150)], s.text(30)
    s.user("Thank each donor.")
    s.call("donors", {}, people)
    for person in people:
        s.say(f"Dear {person}, {letter} Give {s.pick('him', 'her')} our best.")


def rereading_after_each_compaction_before_new_work(s):
    files = {name: s.text() for name in s.words(6)}
    s.user("Write the endpoints.")
    for _ in range(8):
        for name, text in files.items():
            s.call("read_file", {"path": name}, text)
        s.call("write_file", {"path": s.word(), "content": s.text()}, "written")
        s.say(summary := s.text(4))
        s.user(f"This conversation goes on from a summary: {summary}", after=0.05)


def program_asks_new_questions_of_the_same_files(s):
    files = {name: s.text() for name in s.words(15)}
    for _ in range(6):
        s.user(s.text(1), after=0.05)
        for name, text in files.items():
            s.call("read_file", {"path": name}, text)
        s.say(s.text(2))


def quick_schedule_with_a_look_each_time(s):
    for _ in range(20):
        s.user("Check the sensor.", after=10)
        s.call("sensor", {}, "dry")
        s.say("Still dry.")


def person_asks_to_hear_it_again(s):
    for number in range(12):
        s.user("Again.", after=(4, 9, 6)[number % 3])
        s.say("The code is on the back of the card.")
