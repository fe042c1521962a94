"""A sweep's `search`: what it asks for, and its space."""
