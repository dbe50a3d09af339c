// One small client on either TypeScript SDK, in its default set-up.
//
//     NODE_PATH=.../node_modules node typescript_client.cjs 1|2 SERVER_OR_URL
//
// It does the work of python_client.py. Version 2 is told to find out the server's era.
const [major, target] = process.argv.slice(2);
const options = { timeout: 3000 };

function load() {
  if (major === "2") {
    return { ...require("@modelcontextprotocol/client"), ...require("@modelcontextprotocol/client/stdio") };
  }
  const parts = ["index", target.includes("://") ? "streamableHttp" : "stdio"];
  return Object.assign({}, ...parts.map((part) => require(`@modelcontextprotocol/sdk/client/${part}.js`)));
}

async function main() {
  const { Client, StdioClientTransport, StreamableHTTPClientTransport } = load();
  const transport = target.includes("://")
    ? new StreamableHTTPClientTransport(new URL(target))
    : new StdioClientTransport({ command: target });
  const negotiation = major === "2" ? { versionNegotiation: { mode: "auto" } } : {};
  const client = new Client({ name: "typescript-sdk", version: major }, negotiation);
  try {
    await client.connect(transport, options);
    const { tools, resources, prompts } = client.getServerCapabilities();
    if (tools) {
      const call = { name: (await client.listTools({}, options)).tools[0].name, arguments: {} };
      const schema = major === "2" ? [] : [undefined];
      await client.callTool(call, ...schema, { ...options, onprogress() {} }).catch(console.error);
    }
    await Promise.all([resources && client.listResources({}, options), prompts && client.listPrompts({}, options)]);
    await transport.terminateSession?.();
  } finally {
    await client.close();
  }
}

main().catch((error) => {
  console.error(error);
  process.exitCode = 1;
});
