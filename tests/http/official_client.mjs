// The official TypeScript clients, which print what they got from the demo server at a URL.
const [url, mode] = process.argv.slice(1);
const info = { name: "official", version: "1" };
const capabilities = { elicitation: {} };
const namePlease = async () => ({ action: "accept", content: { name: "Ada" } });
const steps = [];
const watching = { onprogress: ({ progress }) => steps.push(progress) };
const sleep = { name: "sleep", arguments: { seconds: 0.05 } };

let client, transport;
if (mode === "1.x") {
  const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
  const http = await import("@modelcontextprotocol/sdk/client/streamableHttp.js");
  const { ElicitRequestSchema } = await import("@modelcontextprotocol/sdk/types.js");
  client = new Client(info, { capabilities });
  client.setRequestHandler(ElicitRequestSchema, namePlease);
  transport = new http.StreamableHTTPClientTransport(new URL(url));
} else {
  const { Client, StreamableHTTPClientTransport } = await import("@modelcontextprotocol/client");
  client = new Client(info, { capabilities, versionNegotiation: { mode } });
  client.setRequestHandler("elicitation/create", namePlease);
  transport = new StreamableHTTPClientTransport(new URL(url));
}

await client.connect(transport);
const tools = (await client.listTools()).tools.map((tool) => tool.name);
await (mode === "1.x" ? client.callTool(sleep, undefined, watching) : client.callTool(sleep, watching));
const greeting = (await client.callTool({ name: "greet", arguments: {} })).content[0].text;
console.log(JSON.stringify([transport.protocolVersion, tools, steps, greeting]));
await transport.terminateSession();
await client.close();
