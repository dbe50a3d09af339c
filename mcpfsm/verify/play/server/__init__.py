"""Playing the server, against a client under test."""
