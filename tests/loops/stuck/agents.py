"""Work that goes round, or down, among agents."""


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


def one_stuck_among_productive_siblings(s):
    s.user("Survey the services.")
    s.batch([("task", {"brief": f"Describe the {name} service in full"}, "started") for name in ("mail", "maps")])
    for _ in s.loop(3, 6):
        s.call("read_file", {"path": s.word()}, s.text(), agent="mailer")
        s.call("read_file", {"path": "maps/main.go"}, "no such file", failed=True, agent="mapper")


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


def hand_offs_that_answer_null(s):
    s.user("My invoice page crashes.")
    for number in s.loop(3, 12):
        this, other = ("billing", "tech") if number % 2 else ("tech", "billing")
        s.call("transfer_to_agent", {"agent_name": other}, {"result": None}, agent=this)
