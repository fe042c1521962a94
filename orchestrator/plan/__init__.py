"""Decisions about a launch: its manifests, its packs and their resources. Nothing here writes or trains."""
