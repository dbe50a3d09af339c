"""What one connection has shown: its records, the monitor's verdicts, and the steps behind each."""
