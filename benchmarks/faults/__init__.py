"""Faults injected into real processes. Each gives what was done, and counts that must be zero."""
