"""Least-squares regression on a conditioning set Z. Arrays are (features, rows)."""
