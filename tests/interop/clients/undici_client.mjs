// `node undici_client.mjs URL` does with undici.request what ApacheClient does in the mode `read`.
//
// It has a process of its own, because loading undici changes what Node's fetch connects with.

import { once } from "node:events";

import { request } from "undici";

console.log("ready");
await once(process.stdin, "data");
process.stdin.destroy();

const { statusCode, body } = await request(process.argv[2], { method: "POST", body: "question" });
if (statusCode !== 200) throw new Error(`status ${statusCode}`);
let rest = "";
for await (const chunk of body) {
  const lines = (rest + chunk).split("\n");
  rest = lines.pop();
  lines.filter(line => line.startsWith("data: ")).forEach(line => console.log(line.slice(6)));
}
