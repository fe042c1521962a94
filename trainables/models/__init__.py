"""The models that ship with catsweep.

Each is a folder here, with a line in `registry.BUILT_IN`, its package in pyproject.toml, and its sweeps in
search_spaces/shipped.

Stored runs are reused by id, and two tests guard that. `test_versions.py` fails if a model's seeded numbers change
while the `VERSION` in its config.py stays the same. `test_identity.py` fails if a shipped run's id changes, as it does
when a new parameter lacks the mark `Neutral`.
"""
