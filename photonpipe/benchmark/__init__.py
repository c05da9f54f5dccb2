"""Speed, measured beside its baselines."""
