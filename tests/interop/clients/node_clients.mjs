// Each function uses one library with its defaults, and reports the texts that it is handed.

import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import Anthropic from "@anthropic-ai/sdk";
import { ApolloClient, HttpLink, InMemoryCache, gql } from "@apollo/client";
import { createFileRegistry, fromBinary } from "@bufbuild/protobuf";
import { FileDescriptorSetSchema } from "@bufbuild/protobuf/wkt";
import * as connect from "@connectrpc/connect";
import { createConnectTransport, createGrpcWebTransport } from "@connectrpc/connect-web";
import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";
import { Client as McpClient } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { DEFAULT_REQUEST_TIMEOUT_MSEC } from "@modelcontextprotocol/sdk/shared/protocol.js";
import { streamText } from "ai";
import { EventSource } from "eventsource";
import * as graphqlSse from "graphql-sse";
import * as graphqlWs from "graphql-ws";
import OpenAI from "openai";
import { io } from "socket.io-client";
import WebSocket from "ws";

const PROMPT = { model: "counter", messages: [{ role: "user", content: "count" }] };
const SUBSCRIPTION = { query: "subscription { item }" };

const DESCRIPTORS = readFileSync(new URL("ticker.binpb", import.meta.url));
const { Ticker } = grpc.loadPackageDefinition(
  protoLoader.loadFileDescriptorSetFromBuffer(DESCRIPTORS, { longs: Number }),
).ticker;

export async function openai({ ready, item }, address) {
  const client = new OpenAI({ baseURL: `http://${address}/v1`, apiKey: "unused" });
  await ready();
  for await (const chunk of await client.chat.completions.create({ ...PROMPT, stream: true })) {
    if (chunk.choices[0]?.delta?.content) item(chunk.choices[0].delta.content);
  }
}

// Uses its connection at the first order, and sends a streaming POST at the second.
export async function openai_kept_connection({ ready, item, tell, nextOrder }, address) {
  const client = new OpenAI({ baseURL: `http://${address}/v1`, apiKey: "unused" });
  const chat = () => client.chat.completions.create({ ...PROMPT, stream: true });
  // The first call of each kind is slow, and would miss the moment.
  for await (const _ of await chat());
  // fetch frees a connection only a moment after its response. Any sooner, it would open a second.
  await sleep(50);
  await client.models.list();
  await ready();
  await client.models.list();
  tell("note", "used");
  await nextOrder();
  for await (const chunk of await chat()) {
    if (chunk.choices[0]?.delta?.content) item(chunk.choices[0].delta.content);
  }
}

export async function openai_get({ ready, item }, address) {
  const client = new OpenAI({ baseURL: `http://${address}/v1`, apiKey: "unused" });
  await ready();
  for await (const event of await client.responses.retrieve("1", { stream: true })) {
    if (event.type === "response.output_text.delta") item(event.delta);
  }
}

export async function anthropic({ ready, item }, address) {
  const client = new Anthropic({ baseURL: `http://${address}`, apiKey: "unused" });
  await ready();
  const request = { ...PROMPT, max_tokens: 1000, stream: true };
  for await (const event of await client.messages.create(request)) {
    if (event.type === "content_block_delta") item(event.delta.text);
  }
}

export async function ai_sdk({ ready, item }, address) {
  const provider = createOpenAICompatible({ name: "local", baseURL: `http://${address}/v1` });
  await ready();
  // The default handler only prints. The error is also a part of the stream.
  const result = streamText({ model: provider("counter"), prompt: "count", onError() {} });
  for await (const part of result.fullStream) {
    if (part.type === "error") throw part.error;
    if (part.type === "text-delta") item(part.text);
  }
}

async function fetchEvents({ ready, item }, address, init) {
  await ready();
  const response = await fetch(`http://${address}/events`, init);
  if (!response.ok) throw new Error(`status ${response.status}`);
  let rest = "";
  for await (const text of response.body.pipeThrough(new TextDecoderStream())) {
    const lines = (rest + text).split("\n");
    rest = lines.pop();
    lines.filter(line => line.startsWith("data: ")).forEach(line => item(line.slice(6)));
  }
}

export const fetch_post = (host, address) => fetchEvents(host, address, { method: "POST" });

// With these, fetch sends the same Accept and Cache-Control as an EventSource.
export const fetch_no_store = (host, address) =>
  fetchEvents(host, address, { cache: "no-store", headers: { Accept: "text/event-stream" } });

export async function eventsource({ ready, item, tell }, address) {
  await ready();
  const source = new EventSource(`http://${address}/events`);
  source.addEventListener("shutdown", () => tell("note", "shutdown"));
  await new Promise((resolve, reject) => {
    source.onmessage = ({ data }) => (item(data), data === "last" && resolve());
    source.onerror = error => source.readyState === source.CLOSED && reject(error);
  }).finally(() => source.close());
}

export async function graphql_sse({ ready, item }, address) {
  const client = graphqlSse.createClient({ url: `http://${address}/graphql/stream` });
  await ready();
  for await (const { data } of client.iterate(SUBSCRIPTION)) item(data.item);
}

export async function graphql_sse_single({ ready, item }, address) {
  const url = `http://${address}/graphql/single`;
  const client = graphqlSse.createClient({ url, singleConnection: true });
  await ready();
  for await (const { data } of client.iterate(SUBSCRIPTION)) item(data.item);
}

export async function graphql_ws({ ready, item, tell }, address) {
  const url = `ws://${address}/graphql/ws`;
  const client = graphqlWs.createClient({ url, webSocketImpl: WebSocket });
  client.on("closed", ({ code }) => code === 1000 || tell("note", String(code)));
  await ready();
  for await (const { data } of client.iterate(SUBSCRIPTION)) item(data.item);
}

export async function apollo({ ready, item }, address) {
  const link = new HttpLink({ uri: `http://${address}/graphql` });
  const client = new ApolloClient({ link, cache: new InMemoryCache() });
  await ready();
  await client.subscribe({ query: gql(SUBSCRIPTION.query) }).forEach(({ data, error }) => {
    if (error) throw error;
    item(data.item);
  });
}

export async function socket_io({ ready, item, tell }, address) {
  await ready();
  const socket = io(`http://${address}`);
  await new Promise((resolve, reject) => {
    // It starts by polling. Asking after the upgrade makes every run meet the close alike.
    socket.on("connect", () => {
      const ask = () => socket.emit("count");
      const { engine } = socket.io;
      engine.transport.name === "websocket" ? ask() : engine.once("upgrade", ask);
    });
    socket.on("item", text => (item(text), text === "last" && resolve()));
    socket.on("connect_error", error => socket.active || reject(error));
    socket.on("disconnect", (reason, details) => {
      if (details?.context?.code) tell("note", String(details.context.code));
      if (!socket.active) reject(new Error(reason));
    });
  }).finally(() => socket.close());
}

// The session is opened beforehand, as an agent's would be. This waits for its standing GET too.
async function mcpSession(address) {
  const client = new McpClient({ name: "table", version: "0" });
  await new Promise((resolve, reject) => {
    const watched = (url, init) =>
      fetch(url, init).then(response => (init.method === "GET" && response.ok && resolve(), response));
    const url = new URL(`http://${address}/mcp`);
    client.connect(new StreamableHTTPClientTransport(url, { fetch: watched })).catch(reject);
  });
  return client;
}

async function callCount(client, item, timeout) {
  const onprogress = ({ progress }) => item(String(progress));
  const result = await client.callTool({ name: "count" }, undefined, { onprogress, timeout });
  item(result.content[0].text);
}

// The SDK's own timeout is a minute. This one still outlasts its attempts to reconnect.
export async function mcp({ ready, item }, address) {
  const client = await mcpSession(address);
  await ready();
  await callCount(client, item, 15_000).finally(() => client.close());
}

// Keeps its session after the call, until the next order.
export async function mcp_staying({ ready, item, nextOrder }, address) {
  const client = await mcpSession(address);
  await ready();
  const leave = nextOrder();
  await callCount(client, item)
    .then(() => leave)
    .finally(() => client.close());
}

// Notes the SDK's default timeout, and then each error with the seconds since the call began.
export async function mcp_timed({ ready, item, tell, options }, address) {
  const client = await mcpSession(address);
  await ready();
  tell("note", ["default", DEFAULT_REQUEST_TIMEOUT_MSEC / 1000, ""]);
  const began = performance.now();
  const note = where => error =>
    tell("note", [where, (performance.now() - began) / 1000, error.message]);
  client.onerror = note("onerror");
  await callCount(client, item, options.timeout_ms).catch(note("callTool"));
  await client.close();
}

export async function grpc_js({ ready, item, tell }, address) {
  const client = new Ticker(address, grpc.credentials.createInsecure());
  await ready();
  try {
    for await (const tick of client.ticks({})) item(String(tick.payload));
  } catch (error) {
    tell("note", grpc.status[error.code]);
    throw error;
  } finally {
    client.close();
  }
}

async function connectWeb({ ready, item, tell }, transport) {
  const registry = createFileRegistry(fromBinary(FileDescriptorSetSchema, DESCRIPTORS));
  const client = connect.createClient(registry.getService("ticker.Ticker"), transport);
  await ready();
  try {
    for await (const tick of client.ticks({})) item(new TextDecoder().decode(tick.payload));
  } catch (error) {
    tell("note", grpc.status[error.code]);
    throw error;
  }
}

export const grpc_web = (host, address) =>
  connectWeb(host, createGrpcWebTransport({ baseUrl: `http://${address}` }));

export function grpc_web_json(host, address) {
  const options = { baseUrl: `http://${address}/connect`, useBinaryFormat: false };
  return connectWeb(host, createGrpcWebTransport(options));
}

export const connect_json = (host, address) =>
  connectWeb(host, createConnectTransport({ baseUrl: `http://${address}/connect` }));

export function connect_binary(host, address) {
  const options = { baseUrl: `http://${address}/connect`, useBinaryFormat: true };
  return connectWeb(host, createConnectTransport(options));
}

// Until told to go on again, makes unary calls and follows a stream, which it resumes.
async function grpcBalanced({ ready, item, tell, nextOrder }, addresses, policy) {
  const client = new Ticker(`ipv4:${addresses}`, grpc.credentials.createInsecure(), {
    "grpc.service_config": JSON.stringify({ loadBalancingConfig: [{ [policy]: {} }] }),
    "grpc.use_local_subchannel_pool": 1,
  });
  await ready();
  let isRunning = true;
  nextOrder().then(() => (isRunning = false));

  async function follow() {
    for (let attempt = 0, after = 0; isRunning && attempt < 200; attempt++) {
      try {
        for await (const tick of client.ticks({ after })) {
          if (!isRunning) return;
          item(["tick", (after = tick.id)]);
        }
      } catch (error) {
        tell("note", grpc.status[error.code]);
      }
      await sleep(100);
    }
  }
  const following = follow();
  for (let call = 0; isRunning && call < 10_000; call++) {
    const [error, note] = await new Promise(resolve => {
      client.echo({}, { deadline: Date.now() + 10_000 }, (...outcome) => resolve(outcome));
    });
    item(error ? ["failure", error.message] : ["reply", note.text]);
    await sleep(10);
  }
  await following;
  client.close();
}

export const grpc_js_pick_first = (...both) => grpcBalanced(...both, "pick_first");
export const grpc_js_round_robin = (...both) => grpcBalanced(...both, "round_robin");
