"""Playing the client, to test a server. `judge.server` judges what it says."""
