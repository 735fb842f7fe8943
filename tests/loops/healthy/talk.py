"""Messages, and prompts that come again."""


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


def reviewer_approves_each_new_part(s):
    s.user("Write the guide.")
    for _ in range(12):
        s.say(s.text(10), "writer")
        s.say("Approved. Next part, please.", "reviewer")


def haggling(s):
    s.user("Agree a price.")
    for step in range(0, 160, 20):
        s.say(f"I can offer {600 + step} euros.", "buyer")
        s.say(f"I could come down to {930 - step} euros.", "seller")


def tables_that_differ_in_their_figures(s):
    s.user("Make a table for each shop.")
    for _ in range(20):
        s.say("\n".join(f"| {month} | {s.random.randrange(9000)} |" for month in ("Jan", "Feb", "Mar")))


def critic_who_quotes_the_draft(s):
    s.user("Polish the text.")
    draft = s.words(50)
    for at in range(0, 48, 6):
        s.say(" ".join(draft), "writer")
        s.say(f"Rework this: {' '.join(draft[at : at + 6])}", "critic")
        draft[at : at + 6] = s.words(6)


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


def long_notice_written_out_for_each_of_a_range(s):
    s.user("Write the notice for flats 101 to 130.")
    notice = s.text(12)
    for flat in range(101, 131):
        s.say(f"To the tenant of flat {flat}: {notice}")
