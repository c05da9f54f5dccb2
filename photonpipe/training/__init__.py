"""Making a model: weights, thresholds and their certificate."""
