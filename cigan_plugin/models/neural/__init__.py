"""Networks that sample a variable given a conditioning set. Only this package imports torch.

Tensors have the shape (networks, features, rows). Many networks train as one computation, and
each one's weights are bitwise independent of the other networks in the batch.
"""
