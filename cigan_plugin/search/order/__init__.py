"""The search over causal orders: a score proposes the graph, and the tests confirm its edges."""
