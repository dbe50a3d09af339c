"""An MCP server on the standard library alone: correct, or with one fault from faults.py."""

import argparse
import asyncio
import contextlib

import faults
import over_http
import over_stdio


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fault", choices=faults.FAULTS, metavar="NAME")
    parser.add_argument("--http", type=int, metavar="PORT", help="serve 127.0.0.1:PORT/mcp")
    options = parser.parse_args()
    transport = "stdio" if options.http is None else "http"
    if options.fault and faults.FAULTS[options.fault].transport != transport:
        parser.error(f"{options.fault} does not exist on {transport}")
    faults.chosen = options.fault
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(over_stdio.serve() if transport == "stdio" else over_http.serve(options.http))


if __name__ == "__main__":
    main()
