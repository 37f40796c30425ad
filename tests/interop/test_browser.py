"""Chromium against the sse example and its page, and against the restart example."""

import os
import re
import time
import unittest
from itertools import groupby
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from clients.chromium import launch_options
from deploy.systemd import Supervisor
from processes import PATIENCE, Server, wait_for

# The page keeps only its newest rows, so note each as it is added.
RECORD_IDS = """
window.ids = [];
new MutationObserver(changes => {
  for (const node of changes.flatMap(change => [...change.addedNodes])) {
    if (node.nodeName === "LI") ids.push(Number(node.textContent.match(/^#(\\d*)/)[1]));
  }
}).observe(document, { childList: true, subtree: true });
"""

OPEN_SOCKET = """() => {
  window.heard = [];
  const socket = new WebSocket(`ws://${location.host}/ws?every_ms=10`);
  socket.onmessage = event => heard.push(event.data);
  socket.onclose = ({ code, wasClean }) => window.ending = { code, wasClean };
}"""

OPEN_SOURCE = """() => {
  window.heard = [];
  const source = new EventSource("/events");
  source.onmessage = ({ data }) => heard.push(data);
  source.addEventListener("shutdown", () => heard.push("shutdown"));
}"""

expect.set_options(timeout=PATIENCE * 1000)


def screenshot(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"page-{name}.png"))


class BrowserTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        playwright = cls.enterClassContext(sync_playwright())
        cls.browser = playwright.chromium.launch(**launch_options())
        cls.addClassCleanup(cls.browser.close)

    def open(self, server, path="/"):
        page = self.browser.new_page(viewport={"width": 800, "height": 680})
        self.addCleanup(page.close)
        page.set_default_timeout(PATIENCE * 1000)
        page.add_init_script(RECORD_IDS)
        page.goto(f"http://{server.address}{path}")
        return page

    def assert_feed_carries_on(self, page):
        """More rows come, and all that the page has ever shown count up from 1."""
        page.wait_for_function("had => ids.length >= had + 5", arg=page.evaluate("ids.length"))
        ids = page.evaluate("ids")
        self.assertEqual(ids, list(range(1, len(ids) + 1)))

    def test_page_counts_down_and_resumes_after_a_restart(self):
        server = self.enterContext(Server("sse", grace=8))
        page = self.open(server)
        state, banner = page.locator("#state"), page.locator("#banner")
        page.wait_for_function("ids.length >= 15")
        expect(state).to_have_text("connected")
        expect(banner).to_be_hidden()
        screenshot(page, "connected")

        server.signal()
        expect(state).to_have_text("draining")
        expect(banner).to_be_visible()
        expect(banner).to_have_text(re.compile(r"restarts in [5-8] s"))
        screenshot(page, "draining")
        self.assert_feed_carries_on(page)
        expect(banner).to_have_text(re.compile(r"restarts in [1-4] s"))

        self.assertEqual(server.wait(), 0, server.output())
        expect(state).to_have_text("reconnecting")
        expect(banner).to_contain_text("gone away")
        screenshot(page, "reconnecting")

        server.start()
        self.assert_feed_carries_on(page)
        expect(state).to_have_text("connected")
        expect(banner).to_be_hidden()

    def test_page_opened_while_draining_is_served_and_told(self):
        server = self.enterContext(Server("sse", grace=600))
        # Its stream holds the drain open for as long as the test needs.
        early = self.open(server)
        expect(early.locator("#state")).to_have_text("connected")
        server.signal()
        expect(early.locator("#state")).to_have_text("draining")

        late = self.open(server)
        expect(late.locator("#banner")).to_have_text(re.compile(r"restarts in \d+ s"))
        early.close()
        self.assert_feed_carries_on(late)
        late.close()
        self.assertEqual(server.wait(), 0, server.output())

    def test_event_source_with_an_idle_connection_goes_straight_to_the_successor(self):
        supervisor = self.enterContext(Supervisor())
        old = supervisor.start(grace=8)
        # The first holds the drain open. The second has an idle connection to the old process.
        early, late = self.open(old), self.open(old)
        early.evaluate(OPEN_SOURCE)
        early.wait_for_function("heard.length")
        new = supervisor.start()
        old.signal()
        self.assertEqual(supervisor.next_message(old), "STOPPING=1")
        # That message comes before the drain begins.
        wait_for("the drain", lambda: "stage=draining" in old.output())
        # This example closes its port now. A connection that was just used lasts a moment longer.
        time.sleep(1)

        late.evaluate(OPEN_SOURCE)
        moved = [f"from process {old.pid}", "shutdown", f"from process {new.pid}"]
        for page, expected in [(late, moved[-1:]), (early, moved)]:
            page.wait_for_function("last => heard.includes(last)", arg=expected[-1])
            self.assertEqual([text for text, _ in groupby(page.evaluate("heard"))], expected)
        self.assertEqual(old.wait(), 0, old.output())

    def test_websocket_is_closed_with_service_restart(self):
        server = self.enterContext(Server("sse", grace=0))
        page = self.open(server, "/healthz")
        page.evaluate(OPEN_SOCKET)
        page.wait_for_function("heard.length >= 5")

        server.signal()
        ending = page.wait_for_function("window.ending").json_value()
        self.assertEqual(ending, {"code": 1012, "wasClean": True})
        heard = page.evaluate("heard")
        self.assertEqual(heard, [f"event {n + 1}" for n in range(len(heard))])
        self.assertEqual(server.wait(), 0, server.output())
