"""Recognises the syntax of Hydra, W&B, Ray Tune, Optuna and their kin, and shows how it is written here."""
