// The official TypeScript clients, which have server-everything ask a question: MODE URL|COMMAND...
const [mode, first, ...args] = process.argv.slice(1);
const info = { name: "official", version: "1" };
const capabilities = { elicitation: {} };
const namePlease = async () => ({ action: "accept", content: { name: "Ada" } });

let client, http, stdio;
if (mode === "1.x") {
  const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
  const { ElicitRequestSchema } = await import("@modelcontextprotocol/sdk/types.js");
  http = await import("@modelcontextprotocol/sdk/client/streamableHttp.js");
  stdio = await import("@modelcontextprotocol/sdk/client/stdio.js");
  client = new Client(info, { capabilities });
  client.setRequestHandler(ElicitRequestSchema, namePlease);
} else {
  http = await import("@modelcontextprotocol/client");
  stdio = await import("@modelcontextprotocol/client/stdio");
  client = new http.Client(info, { capabilities, versionNegotiation: { mode } });
  client.setRequestHandler("elicitation/create", namePlease);
}

const transport = args.length
  ? new stdio.StdioClientTransport({ command: first, args })
  : new http.StreamableHTTPClientTransport(new URL(first));
let version;
const setVersion = transport.setProtocolVersion?.bind(transport);
transport.setProtocolVersion = (agreed) => setVersion?.((version = agreed)) ?? (version = agreed);
await client.connect(transport);
await client.listTools();
const { content } = await client.callTool({ name: "trigger-elicitation-request", arguments: {} });
console.log(JSON.stringify([version, content.map((each) => each.text)]));
await client.close();
