"""Recognises the syntax of Hydra, W&B, Ray Tune, Optuna and their kin, and shows how it is written here.

`expressions` and `mappings` translate what those tools write into a meaning, which `meanings` writes in our form.
`findings` turns that into a warning, or adds it to an error at the same key. `files` rewrites a whole file.
"""
