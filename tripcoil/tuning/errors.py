class TuningError(ValueError):
    """Input that the user must mend. The message names the cause."""
