"""What a run found: as data, as text, as JUnit XML and as a diagram."""
