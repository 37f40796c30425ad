// Runs node_clients.mjs. hosts.py describes the lines.

import { createInterface } from "node:readline";

import * as clients from "./node_clients.mjs";

// fetch's network errors are TypeErrors too, but they have a cause.
const isCrash = error =>
  error instanceof SyntaxError || (error instanceof TypeError && !error.cause);

const waiting = new Map();

async function run({ case: number, client, address, ...options }) {
  const tell = (what, value) => console.log(JSON.stringify([number, what, value]));
  const nextOrder = () => new Promise(resolve => waiting.set(number, resolve));
  const ready = () => (tell("ready", true), nextOrder());
  try {
    const host = { tell, nextOrder, ready, item: text => tell("item", text), options };
    await clients[client](host, address);
    tell("end", ["returned", ""]);
  } catch (error) {
    const message = `${error.constructor.name}: ${error.message ?? error.code}`;
    tell("end", [isCrash(error) ? "crashed" : "raised", message]);
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  const order = JSON.parse(line);
  order.client ? run(order) : waiting.get(order.case)();
}
// Without waiting for clients that are still reconnecting.
process.exit();
