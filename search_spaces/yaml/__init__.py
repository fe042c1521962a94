"""Reads YAML into nodes that keep their line and their text as typed.

`syntax` parses the text, and `reading` and `scalars` give the values their types and catch common mistakes. Files and
`--set` values both take this path. `python_values` makes the same nodes from a dict.
"""
