"""Analyses built on searches and independence tests."""
