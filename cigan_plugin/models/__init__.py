"""Models of one variable given others. Arrays are (features, rows)."""
