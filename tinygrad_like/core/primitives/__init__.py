"""Every operation that the graph is made of, with its derivative. Import a family by name."""
