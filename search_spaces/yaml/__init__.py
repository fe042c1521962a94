"""Reads YAML into nodes that keep their line and their text as typed."""
