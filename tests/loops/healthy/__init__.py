"""Runs that repeat themselves for a good reason, and must not be halted."""
