"""Several agents at work."""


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


def agents_started_by_code_a_few_at_a_time(s):
    s.user("Review every file.")
    for number in range(30):
        s.say("", f"reviewer#{number}", ("read_file",))
        s.steps[-1].start -= 3
        s.prompt = s.steps[0].prompt
        if number >= 3:
            s.tool("read_file", {"path": s.word()}, s.text(), agent=f"reviewer#{number - 3}")
            s.end(f"reviewer#{number - 3}")


def sub_agent_asked_for_the_next_part_each_time(s):
    s.user("Write the book.")
    for number in range(12):
        s.say("", asked=("ask_writer",))
        s.call("write_file", {"path": s.word(), "content": s.text()}, "written", agent=f"writer#{number}")
        s.end(f"writer#{number}")
        s.tool("ask_writer", {"brief": "Write the next chapter that is missing"}, "Done.")


def five_opinions_on_one_brief(s):
    s.user("Get five independent reviews.")
    brief = {"message": "Review the change and report what you find."}
    s.batch([("spawn_agent", brief, {"id": s.hex()}) for _ in range(5)])
