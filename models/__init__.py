"""The Promela models of the MCP lifecycle, and the state graph that Spin finds in them."""
