"""What a client is to blame for in one run of its command."""
