// The echo tool on the low-level server of a TypeScript SDK, over stdio: sdk_server.cjs 1|2
const info = { name: "sdk", version: "1" };
const options = { capabilities: { tools: {} } };
const echo = async (request) => ({
  content: [{ type: "text", text: request.params.arguments.text }],
});

if (process.argv[2] === "2") {
  const { Server } = require("@modelcontextprotocol/server");
  const { StdioServerTransport } = require("@modelcontextprotocol/server/stdio");
  const server = new Server(info, options);
  server.setRequestHandler("tools/call", echo);
  server.connect(new StdioServerTransport());
} else {
  const { Server } = require("@modelcontextprotocol/sdk/server/index.js");
  const { StdioServerTransport } = require("@modelcontextprotocol/sdk/server/stdio.js");
  const { CallToolRequestSchema } = require("@modelcontextprotocol/sdk/types.js");
  const server = new Server(info, options);
  server.setRequestHandler(CallToolRequestSchema, echo);
  server.connect(new StdioServerTransport());
}
