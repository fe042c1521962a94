"""Sweep and cluster files: reading, checking, and expansion into runs. Only `InputError` is for users.

`cluster.read_request` is the way in. `yaml` reads the text, `keys` says what each key may hold, `layers` merges
`extends`, profiles and `--set`, and `sweep` checks the result and expands it. This package imports no trainable. The
caller hands it each one's `schema.Schema`.
"""

from .errors import InputError

__all__ = ["InputError"]
