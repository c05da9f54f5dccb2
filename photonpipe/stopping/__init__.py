"""From log posteriors to a decision."""
