"""Edits, and the checks and rereading that go with them."""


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


def rereading_before_new_work(s):
    s.user("Write the endpoints.")
    files = {name: s.text() for name in s.words(5)}
    for _ in range(8):
        for name, text in files.items():
            s.call("bash", {"command": f"cat {name}"}, text)
        s.call("bash", {"command": f"cat > {s.word()} <<END\n{s.text()}\nEND"}, "")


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


def check_that_fails_as_hoped_after_each_change(s):
    s.user("Remove each debug flag.")
    for name in s.words(14):
        s.call("edit", {"path": f"{name}.py", "old": "DEBUG = True", "new": ""}, "Updated")
        s.call("bash", {"command": "git grep -q DEBUG_LEFTOVER"}, "", failed=True)


def answer_resubmitted_after_each_new_objection(s):
    s.user("Solve the puzzle.")
    for _ in range(6):
        s.call("final_answer", {"answer": s.text(1)}, f"Wrong: {s.text(1)}")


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


def each_error_blames_another_column(s):
    s.user("Get the query right.")
    columns = s.words(9)
    for at, column in enumerate(columns):
        query = f"select {', '.join([f'{each}_id' for each in columns[:at]] + columns[at:])} from t"
        s.call("sql", {"q": query}, f'column "{column}" does not exist', failed=True)


def queue_whose_records_are_of_failures(s):
    s.user("Requeue every dead letter.")
    for _ in range(40):
        s.call("receive_message", {}, {"message_id": (message := "MSG-" + s.hex(8)), "error": "timeout"})
        s.call("requeue", {"message_id": message}, "ok")
