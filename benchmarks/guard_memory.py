"""Peak memory of a Guard with no server, over many sessions that each commit a write. Give the number of sessions."""

import resource
import sys

import tripcoil


def main(sessions):
    guard = tripcoil.Guard()
    send = guard.tool(lambda to: "sent", name="send", risk="R3")

    for number in range(1, sessions + 1):
        with guard.session(f"session-{number}"):
            send("ann")
        if number % (sessions // 4) == 0:
            print(
                f"{number:,} sessions: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB", flush=True
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 400_000)
