"""The whole stack on virtual time, with faults that one seed decides. See docs/simulator.md."""
