"""One call over many items."""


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


def one_bad_batch_over_many_tools(s):
    s.user("Collect the metrics.")
    s.batch([(name, {"day": "today"}, "day must be a date") for name in s.words(12)], failed=True)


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


def long_arguments_that_differ_at_the_end(s):
    s.user("Load the rows.")
    preamble = s.text(60)
    for name in s.words(25):
        s.call("sql", {"statement": f"{preamble} values ('{name}')"}, "INSERT 0 1")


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


def nine_in_ten_listed_items_get_the_usual_answer(s):
    s.user("Check every certificate.")
    hosts = s.words(60)
    s.call("hosts", {}, hosts)
    usual = "The certificate chain is complete and trusted, it covers this host, and it is far from its end date."
    for number, host in enumerate(hosts):
        s.call("check_certificate", {"host": host}, usual if number % 10 else s.text(2))


def listed_numbers_of_which_only_the_first_have_anything(s):
    s.user("Look for complaints.")
    s.call("accounts", {}, list(range(101, 125)))
    for number in range(101, 125):
        s.call("complaints", {"account": number}, [] if number > 102 else s.words(5))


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


def long_letters_posted_to_one_channel(s):
    people, letter = s.words(25), s.text(20)
    s.user("Post a letter for each guest.")
    s.call("guests", {}, people)
    for person in people:
        s.call("send_message", {"channel": "outbox", "text": f"Dear {person}, {letter}"}, {"ok": True, "id": s.hex()})


def small_numbers_from_a_table_through_a_shell(s):
    s.user("Read the comments on every pull request.")
    s.call("bash", {"command": "gh pr list"}, "\n".join(f"{number} {s.word()} {s.word()}" for number in range(3, 30)))
    for number in range(3, 30):
        s.call("bash", {"command": f"gh pr view {number} --json comments"}, "[]" if number > 4 else s.text(1))


def symbols_from_a_report_that_reads_like_code(s):
    symbols = [f"{s.pick('get', 'make', 'parse')}_{name}" for name in s.words(60)]
    s.user("Check that the tests use none of the dead code.")
    s.call(
        "bash", {"command": "vulture"}, "\n".join(f"src/a.py: unused function '{name}' (60% sure)" for name in symbols)
    )
    for name in symbols:
        s.call("bash", {"command": f'grep -rn "{name}" tests/'}, "", failed=True)
