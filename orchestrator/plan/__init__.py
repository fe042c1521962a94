"""Decisions about a launch, as pure functions: its manifests, its packs and their resources."""
