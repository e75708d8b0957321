"""Writes to a real cluster while faults are injected, and audits what it holds afterwards."""
