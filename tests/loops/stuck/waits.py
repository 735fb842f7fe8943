"""Polls and retries with no end."""


def busy_poll_with_a_stopwatch(s):
    s.user("Export it.")
    for number in s.loop(6, 20):
        s.call("job", {"id": "x1"}, {"state": "RUNNING", "elapsed_s": round(number * 2.24, 1)})


def polite_poll_of_a_dead_job(s):
    s.user("Tell me when the pod is up.")
    for number in s.loop(31, 90, rounds=120):
        s.call("kubectl", {"args": "get pod db"}, f"NAME STATUS AGE\ndb Pending {2 * number}m")
        s.call("timer", {"seconds": 120}, "rang", took=120)


def backoff_against_a_revoked_key(s):
    s.user("Sync the ledger.")
    for number in s.loop(3, 12):
        s.call("sync", {}, "401: this key was revoked", failed=True)
        s.call("sleep", {"seconds": min(2**number, 300)}, "ok", took=min(2**number, 300))


def poll_that_only_counts_itself(s):
    s.user("Wait for the job.")
    for number in s.loop(6, 20):
        s.call("job", {"id": 3}, f"still running (poll #{number})")


def backoff_inside_the_command(s):
    s.user("Pull the image.")
    for attempt in s.loop(3, 12):
        command = f"sleep {10 * attempt} && docker pull corp/app"
        s.call("bash", {"command": command}, "unauthorized", failed=True, took=10 * attempt)


def long_poll_that_times_out_for_hours(s):
    s.user("Wait for the job.")
    for _ in s.loop(12, 36, rounds=50):
        s.call("wait_for_job", {"id": "a1"}, {"timed_out": True}, took=300)
