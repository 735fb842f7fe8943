"""Sessions as operators see them: which need attention, and what happened in one."""
