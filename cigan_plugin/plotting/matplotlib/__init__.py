"""Drawing of graph layouts and charts with matplotlib."""
