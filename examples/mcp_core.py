"""A weather server with a tool, a resource and a prompt.

Run it with `python examples/mcp_core.py`, or `mcpfsm serve examples/mcp_core.py:server`.
"""

from typing import Any

from mcpfsm.aio import Call, RpcError, Server

Json = dict[str, Any]

# Sample data: made up, and never current.
SAMPLE_WEATHER = {"London": "12 °C, rain", "Nairobi": "24 °C, sunny", "Tokyo": "18 °C, cloudy"}
CITIES_URI = "weather://cities"
INVALID_PARAMS, RESOURCE_NOT_FOUND = -32602, -32002

server = Server("weather", "1.0.0", instructions="All weather here is sample data.")


def city_in(call: Call) -> str:
    arguments = call.params.get("arguments")
    city = arguments.get("city") if isinstance(arguments, dict) else None
    if not isinstance(city, str):
        raise RpcError(INVALID_PARAMS, "Give the argument city, a string.")
    return city.strip().title()


@server.handler("tools/list")
async def list_tools(call: Call) -> Json:
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    description = "The weather in a city, from sample data."
    return {"tools": [{"name": "get_weather", "description": description, "inputSchema": schema}]}


@server.handler("tools/call")
async def get_weather(call: Call) -> Json:
    if call.params.get("name") != "get_weather":
        raise RpcError(INVALID_PARAMS, "The only tool is get_weather.")
    city = city_in(call)
    if city not in SAMPLE_WEATHER:
        text = f"The sample data covers only {', '.join(SAMPLE_WEATHER)}."
        return {"content": [{"type": "text", "text": text}], "isError": True}
    return {"content": [{"type": "text", "text": f"{city}: {SAMPLE_WEATHER[city]} (sample data)"}]}


@server.handler("resources/list")
async def list_resources(call: Call) -> Json:
    return {"resources": [{"uri": CITIES_URI, "name": "cities", "mimeType": "text/plain"}]}


@server.handler("resources/read")
async def read_resource(call: Call) -> Json:
    if call.params.get("uri") != CITIES_URI:
        raise RpcError(RESOURCE_NOT_FOUND, f"The only resource is {CITIES_URI}.")
    text = "\n".join(SAMPLE_WEATHER)
    return {"contents": [{"uri": CITIES_URI, "mimeType": "text/plain", "text": text}]}


@server.handler("prompts/list")
async def list_prompts(call: Call) -> Json:
    return {
        "prompts": [{"name": "what_to_wear", "arguments": [{"name": "city", "required": True}]}]
    }


@server.handler("prompts/get")
async def get_prompt(call: Call) -> Json:
    if call.params.get("name") != "what_to_wear":
        raise RpcError(INVALID_PARAMS, "The only prompt is what_to_wear.")
    text = f"Look up the weather in {city_in(call)}, and tell me what to wear."
    return {"messages": [{"role": "user", "content": {"type": "text", "text": text}}]}


if __name__ == "__main__":
    server.run()
