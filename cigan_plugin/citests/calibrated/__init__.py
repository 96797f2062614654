"""The default variants of the tests, which control the type I error rate."""
