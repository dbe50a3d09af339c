"""Running a client, and being the server that it connects to."""
