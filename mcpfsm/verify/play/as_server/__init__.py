"""Playing the server, to test a client."""
