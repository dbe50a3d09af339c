"""Playing one side of a connection: the moves, and the waiting between them."""
