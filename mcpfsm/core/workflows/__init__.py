"""An application's own machine, on top of the protocol's. `aio/server/workflows` runs it."""
