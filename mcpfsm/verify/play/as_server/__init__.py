"""Playing the server, to test a client. `judge.client` judges what it says."""
