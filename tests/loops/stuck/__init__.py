"""Runs that must be halted, each within the rounds that its loop names."""
