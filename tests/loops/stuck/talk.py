"""Talk in place of action."""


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


def task_declared_done_between_fresh_checks(s):
    s.user("Speed up the parser.")
    summary = s.text(1)
    for _ in s.loop(3, 4):
        s.call("bash", {"command": f"git show {s.hex(7)}"}, s.text())
        s.call("attempt_completion", {"result": f"{summary} {s.text(1)}"}, "ok")


def empty_messages(s):
    s.user("Summarise the call.")
    for _ in s.loop(4, 8):
        s.say("")


def echoes_in_place_of_an_answer(s):
    s.user("Finish up.")
    for _ in s.loop(3, 13):
        words = " ".join(s.words(2))
        s.call("bash", {"command": f"echo {words}"}, words)


def harness_prompt_with_a_fresh_id(s):
    for _ in s.loop(3, 10):
        s.user(f"The goal is still open (run 4{s.hex(8)}).", after=0.05)
        s.say(s.pick("Nothing is left.", "All finished."))


def one_essay_under_changing_openings(s):
    s.user("Pick a queue library.")
    essay = s.text(12)
    for _ in s.loop(4, 9):
        s.say(f"{s.pick('Wait', 'Hmm', 'Actually', 'Well', 'So', 'Right')}, {essay}")


def harness_prompts_on_a_timer(s):
    for _ in s.loop(4, 9):
        s.user("continue", after=5 + s.random.random() / 10)
        s.say(s.pick("Nothing is left.", "All finished."))
