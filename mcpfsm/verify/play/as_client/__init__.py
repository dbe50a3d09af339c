"""Playing the client, to test a server."""
