"""What a launch does before it trains: it compares its sweeps with the storage, and says what it finds."""
