"""Choosing points, and judging trials against each other. Optuna is imported here alone."""
