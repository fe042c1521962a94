"""Trains many runs with one pass of the model's Python for each step."""
