"""Constraint-based search: PC and FCI."""
