"""The choices that change how fast a pack trains, and not what it computes."""
