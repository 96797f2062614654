"""Models whose terms are chosen by penalized likelihood, with one likelihood for each column type.

Each has a `gain`: its log-likelihood less its penalty, in nats, up to a constant for each column.
"""
