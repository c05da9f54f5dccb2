"""A source carried over ZeroMQ."""
