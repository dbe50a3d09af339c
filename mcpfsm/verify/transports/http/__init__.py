"""A connection to a server over Streamable HTTP."""
