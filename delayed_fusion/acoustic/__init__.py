"""From samples to CTC log-probabilities."""
