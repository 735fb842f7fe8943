"""Loops in which every step looks new, though only the loop or its harness made it so."""

import json


def one_word_for_pages(s):
    s.user("Summarise the minutes.")
    for _ in s.loop(1, 1, rounds=1):
        s.say("The board agreed that " + "the " * 9000)


def shuffled_promises_in_one_message(s):
    s.user("Fix the build.")
    promises = ["Let me run the build.", "I will do that now.", "Running it next.", "Okay, building."]
    for _ in s.loop(1, 1, rounds=1):
        s.say(" ".join(s.pick(*promises) for _ in range(900)))


def view_count_raised_by_looking(s):
    s.user("Tell me when the ticket is answered.")
    for number in s.loop(4, 12):
        s.call("get_ticket", {"id": 88}, {"subject": "Printer offline", "replies": [], "views": 40 + number})


def server_launched_again_under_a_new_handle(s):
    s.user("Start the site and check it.")
    for _ in s.loop(2, 8):
        handle = s.hex(10)
        s.call("launch", {"command": "npm run dev"}, f"Started in the background as {handle}")
        s.call("output", {"handle": handle}, "Error: port 3000 is already in use", failed=True)


def file_written_anew_against_one_refusal(s):
    s.user("Write the report.")
    for _ in s.loop(3, 8):
        s.call("save", {"path": "/reports/q3.md", "content": s.text(20)}, "Read-only file system", failed=True)


def frozen_terminal(s):
    s.user("Install the package and run its tests.")
    screen = s.text(20) + "\nResolving dependencies..."
    for _ in s.loop(3, 12):
        keys = s.pick("C-c", "q", "Enter", "C-d", "C-z", "clear", "echo hello", "exit", "reset")
        s.call("terminal", {"keystrokes": keys}, screen)


def page_with_renumbered_refs(s):
    s.user("Open the billing settings.")
    labels = s.text(25).split("\n")
    for number in s.loop(3, 12):
        page = "\n".join(f"- link {label} [ref=e{100 * number + at}]" for at, label in enumerate(labels))
        s.call("click", {"ref": f"e{100 * number - 97}"}, page)


def harness_sends_the_same_page_as_a_message(s):
    page = s.text(10)
    for number in s.loop(3, 20, rounds=40):
        s.user(f"Step {number}. The page shows:\n{page}", after=1.0)
        s.call("click", {"index": 7}, "Clicked")


def failure_inside_an_unknown_wrapper(s):
    s.user("Fetch the contract.")
    for _ in s.loop(3, 8):
        meta = {"rid": s.hex(24), "lat": s.random.randrange(999)}
        s.call("fetch", {"id": 12}, json.dumps({"meta": meta, "payload": "No access to this vault"}))


def denial_with_a_long_token(s):
    s.user("Apply the change.")
    report = s.text(10)
    for _ in s.loop(3, 10):
        token = "".join(s.random.choices("ABCDEFGHJKLMNPQRSTUVWXYZmnpqrstuvwxyz0123456789", k=420))
        s.call("run", {"cmd": "apply"}, f"{report}\nEncoded message: {token}\n{report}")


def harness_sends_one_page_under_new_refs(s):
    s.user("Book the permit.")
    for _ in s.loop(3, 14):
        first = s.random.randrange(10, 9000)
        s.user(f"[{first}] Vehicle [{first + 1}] Plate [{first + 2}] Fuel [{first + 3}] Continue, disabled", after=0.5)
        s.call("click", {"index": first + 3}, "Clicked")


def rereading_after_each_compaction(s):
    s.user("Port the mail modules.")
    files = {name: s.text(20) for name in s.words(8)}
    for _ in s.loop(3, 4, rounds=6):
        for name, text in files.items():
            s.call("read_file", {"path": name}, text)
        s.user("The conversation goes on from this summary. " + " ".join(s.words(60)), after=12)
