// `node subscribers.mjs VERSION URL COUNT` runs that many subscribers, until it is killed.
//
// Each has a connection of its own, and reopens its stream on that connection for as long as the server
// allows. Each prints its number and the server's process whenever it has opened a stream.

import http from "node:http";
import http2 from "node:http2";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";

const [version, url, count] = [process.argv[2], new URL(process.argv[3]), Number(process.argv[4])];

// With an EventSource's headers a stream ends cleanly, which leaves its connection fit for use.
const headers = { accept: "text/event-stream", "cache-control": "no-cache" };

function http1Opener() {
  const agent = new http.Agent({ keepAlive: true });
  return async () => (await once(http.get(url, { agent, headers }), "response"))[0];
}

function http2Opener() {
  let session;
  return async () => {
    if (!session || session.closed || session.destroyed) {
      // The stream reports the same error.
      session = http2.connect(url.origin).on("error", () => {});
    }
    return session.request({ ":path": url.pathname + url.search, ...headers });
  };
}

async function subscribe(number) {
  const open = version === "2" ? http2Opener() : http1Opener();
  for (;;) {
    try {
      let server;
      for await (const chunk of await open()) {
        if (!server && (server = /^data: (\d+)$/m.exec(chunk)?.[1])) {
          console.log(number, server);
        }
      }
    } catch (error) {
      console.error(number, String(error));
    }
    await sleep(50);
  }
}

for (let number = 0; number < count; number++) {
  subscribe(number);
}
