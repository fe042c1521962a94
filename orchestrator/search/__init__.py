"""Searches: what to train next, from the results so far. This is the only package that imports Optuna.

A `study` searches one variant at one point of the grid, and `work` turns a sweep's studies into packs.

A generator function that pauses at a rung is closed, and called again if it survives. Several paused generators in one
process would share its random state, and hold on to their memory.
"""
