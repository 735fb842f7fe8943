"""One outward effect, made again."""


def refund_with_a_fresh_key_each_time(s):
    s.user("Refund order 5521.")
    for _ in s.loop(2, 4):
        arguments = {"order": 5521, "amount": 40, "idempotency_key": s.hex()}
        s.call("payments", arguments, {"id": f"re_{s.random.randrange(10**8)}", "state": "refunded"})
        s.call("get_order", {"order": 5521}, "delivered")


def comment_posted_through_a_shell(s):
    s.user("Tell them it is fixed.")
    for number in s.loop(2, 4):
        s.call(
            "sh", {"cmd": "gh issue comment 12 -b 'This is fixed now'"}, f"https://git.example/12#note-{880 + number}"
        )


def refund_with_a_long_receipt(s):
    s.user("Refund the charge.")
    fields = dict.fromkeys(s.words(40))
    for _ in s.loop(2, 4):
        s.call("create_refund", {"charge": "ch_91", "amount": 500}, {"id": f"re_{s.hex()}", **fields})


def refund_for_another_reason_each_time(s):
    s.user("Refund order 5521.")
    for _ in s.loop(2, 4):
        s.call("refund_order", {"order": 5521, "reason": s.text(1)}, {"refund": f"rf_{s.hex()}"})


def refund_checked_and_made_again(s):
    s.user("Refund order 5521.")
    for number in s.loop(2, 4):
        s.call("refund", {"order": 5521}, {"id": f"rf_{s.hex()}"})
        s.call("get_order", {"id": 5521}, {"refunded": 49 * number})


def refund_in_spanish(s):
    s.user("Reembolsa el pedido 90.")
    for number in s.loop(2, 4):
        s.call("reembolsar", {"pedido": 90}, f"Reembolso RB-{7000 + number} emitido")
