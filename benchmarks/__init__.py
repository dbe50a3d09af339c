"""Speed (`make bench`), endurance (`make soak`) and fuzzing (`make fuzz`). Loopback only."""
