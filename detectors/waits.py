"""What a model is told when it must wait. When a span repeats these words, the retry is waiting, not looping."""

SERVICE_IS_DOWN = "A service that this tool needs is down."
RATE_IS_LIMITED = "That service is limiting the rate of calls."
AWAITS_APPROVAL = "This action is staged and waits for a person"


def says_to_wait(refusal: str) -> bool:
    return SERVICE_IS_DOWN in refusal or RATE_IS_LIMITED in refusal or AWAITS_APPROVAL in refusal
