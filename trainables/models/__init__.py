"""The models that ship with catsweep."""
