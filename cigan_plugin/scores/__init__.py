"""Penalized log-likelihoods of one variable given its parents, in nats. Sets are bit masks."""
