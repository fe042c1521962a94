"""Trains a plain function, and keeps what it needs to resume."""
