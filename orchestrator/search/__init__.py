"""Searches: what to train next, from the results so far. This is the only room that imports Optuna."""
