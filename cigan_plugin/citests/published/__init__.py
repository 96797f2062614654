"""The tests as their papers define them."""
