"""Progress that shows only later, or elsewhere."""


def one_key_pressed_many_times_between_looks(s):
    s.user("Walk to the exit.")
    for _ in range(6):
        key = s.pick("Left", "Right", "Up")
        for _ in range(9):
            s.call("press_key", {"key": key}, "ok")
        s.call("look", {}, s.text())


def screenshots_between_clicks(s):
    s.user("Fill in the form.")
    for _ in range(25):
        s.call("click", {"x": s.random.randrange(1200), "y": s.random.randrange(800)}, "done")
        s.call("screenshot", {}, "data:image/png;base64," + s.hex(3000))


def harness_sends_each_new_page_as_a_message(s):
    for number in range(30):
        s.user(f"Step {number}. The page shows:\n{s.text(10)}", after=1.0)
        s.call("click", {"index": 7}, "Clicked")


def dispatcher_whose_helpers_progress(s):
    s.user("Empty the queue.")
    for number in range(20):
        s.call("dispatch", {"brief": "Take the next item from the queue and handle it"}, "accepted")
        s.call("next_item", {}, s.text(3), agent=f"helper#{number}")
        s.call("write_file", {"path": s.word(), "content": s.text()}, "written", agent=f"helper#{number}")
        s.end(f"helper#{number}")


def long_table_in_one_message(s):
    s.user("List the readings as a table.")
    s.say("\n".join(f"| sensor | north | {number} | ok | ok |" for number in range(400)))
