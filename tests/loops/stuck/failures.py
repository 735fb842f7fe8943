"""One failure, however it is disguised."""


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


def tool_breaks_with_content_off(s):
    s.call("fetch_invoice", None, None)
    for _ in s.loop(6, 8):
        s.call("fetch_invoice", None, None, failed=True)


def failure_stated_in_a_field(s):
    s.user("Order it.")
    for _ in s.loop(2, 4):
        s.call("act", {"item": "A1"}, {"success": False, "reason": "quantity exceeds stock"})
