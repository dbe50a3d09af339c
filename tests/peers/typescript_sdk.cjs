// One small server on either TypeScript SDK, in its default set-up.
//
//     NODE_PATH=.../node_modules node typescript_sdk.cjs 1|2 [PORT]
//
// With a port, version 1 serves http://127.0.0.1:PORT/mcp. Otherwise it is stdio.
const { randomUUID } = require("node:crypto");
const { setTimeout: delay } = require("node:timers/promises");
const { z } = require("zod");

const [major, port] = process.argv.slice(2);
const say = (text) => ({ content: [{ type: "text", text }] });

function build(McpServer) {
  const server = new McpServer({ name: "typescript-sdk", version: major });
  server.registerTool("echo", { inputSchema: z.object({ text: z.string() }) }, ({ text }) => say(text));
  server.registerTool("sleep", { inputSchema: z.object({ seconds: z.number() }) }, async ({ seconds }, context) => {
    await delay(seconds * 1000, undefined, { signal: (context.mcpReq ?? context).signal });
    return say("slept");
  });
  server.registerResource("note", "test://note", {}, (uri) => ({ contents: [{ uri: uri.href, text: "A note" }] }));
  return server;
}

function serveHttp(McpServer) {
  const { createMcpExpressApp } = require("@modelcontextprotocol/sdk/server/express.js");
  const { StreamableHTTPServerTransport } = require("@modelcontextprotocol/sdk/server/streamableHttp.js");
  const sessions = new Map();
  const app = createMcpExpressApp();
  app.all("/mcp", async (request, response) => {
    const id = request.headers["mcp-session-id"];
    let transport = sessions.get(id);
    if (id && !transport) return response.sendStatus(404);
    if (!transport) {
      transport = new StreamableHTTPServerTransport({
        sessionIdGenerator: randomUUID,
        onsessioninitialized: (id) => sessions.set(id, transport),
        onsessionclosed: (id) => sessions.delete(id),
      });
      await build(McpServer).connect(transport);
    }
    await transport.handleRequest(request, response, request.body);
  });
  app.listen(Number(port), "127.0.0.1");
}

if (major === "2") {
  const { McpServer } = require("@modelcontextprotocol/server");
  require("@modelcontextprotocol/server/stdio").serveStdio(() => build(McpServer));
} else {
  const { McpServer } = require("@modelcontextprotocol/sdk/server/mcp.js");
  const { StdioServerTransport } = require("@modelcontextprotocol/sdk/server/stdio.js");
  if (port) serveHttp(McpServer);
  else build(McpServer).connect(new StdioServerTransport());
}
