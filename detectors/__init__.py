"""The pure core: every decision is made here, with no I/O and no clock."""
