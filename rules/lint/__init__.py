"""Checks for a benchmark that is valid but bad. Each is a rule that returns findings."""
