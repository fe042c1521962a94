"""The code of a user: which modules count, their text at launch, and importing from that text."""
