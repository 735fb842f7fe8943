"""Why a request was not taken. Each transport turns these into its own status codes."""


class Malformed(ValueError):
    """Sending it again cannot help."""


class Unavailable(Exception):
    """The steps could not be stored just now, and the sender should try again."""


class Overloaded(Unavailable):
    """There is more work than capacity, and the sender should slow down."""


class TooLarge(Malformed):
    """The request is over a limit of size."""


class TooSlow(Exception):
    """The sender took too long to deliver its request."""


class Unauthorized(Exception):
    """The sender's token is missing, unknown or revoked."""


class CannotListen(Exception):
    """A listener could not start: its address is taken, or its TLS files are unusable."""
