"""Small agents for the Guard's tests."""

from collections import Counter

import tripcoil


def attempt(tool, *arguments, **named):
    """The tool's result, or the exception that it raised."""
    try:
        return tool(*arguments, **named)
    except Exception as error:
        return error


def refusal(tool, *arguments, **named):
    """The refusal, or None if the tool was allowed to run."""
    outcome = attempt(tool, *arguments, **named)
    return outcome if isinstance(outcome, tripcoil.Tripped) else None


def ask_model(session, model="gpt-4o-mini", tokens=100, **estimate):
    with session.model_call(model, **estimate) as call:
        call.record(input_tokens=tokens, output_tokens=0, text="So far, nothing.", tools=["fetch"])
    return call


class Tools:
    """`ran` counts the calls that really ran."""

    def __init__(self, guard):
        self.ran, self.keys, self.down = Counter(), [], None

        @guard.tool
        def fetch(id):
            self.ran["fetch"] += 1
            return {"invoice": id, "total": 17 * sum(map(ord, str(id)))}

        @guard.tool
        def broken(id):
            self.ran["broken"] += 1
            raise LookupError(f"no such invoice {id}")

        @guard.tool
        def rates(currency):
            self.ran["rates"] += 1
            if self.down:
                raise self.down
            return {currency: len(currency) + self.ran["rates"]}

        @guard.tool(risk="R3")
        def send_email(to, body="Hello", *, idempotency_key):
            self.ran["send_email"] += 1
            self.keys.append(idempotency_key)
            if self.down:
                raise self.down
            return {"sent": self.ran["send_email"]}

        @guard.tool(risk="R4")
        def refund(order, amount):
            self.ran["refund"] += 1
            return {"refunded": amount}

        self.fetch, self.broken, self.rates, self.send_email, self.refund = fetch, broken, rates, send_email, refund
