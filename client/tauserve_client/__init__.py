"""A client for tauserve."""
