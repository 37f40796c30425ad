"""OpenAI's SDKs against the llm example."""

import json
import unittest
import urllib.error
import urllib.request

from hosts import Hosts
from processes import PATIENCE, Port, Server

SDKS = ["python/openai", "node/openai", "node/ai_sdk"]
WHOLE_ANSWER = r"\AThis is a stand-in .* one at a time\. \Z"


class LlmExampleTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.hosts = cls.enterClassContext(Hosts())

    def start(self, **flags):
        return self.enterContext(Server("llm", self.enterContext(Port()), **flags))

    def ask(self, server, names):
        clients = {name: self.hosts.prepare(name, server.address) for name in names}
        for client in clients.values():
            client.go_on()
        for client in clients.values():
            client.wait_for_items(1)
        return clients

    def assert_whole_answers(self, clients):
        for name, client in clients.items():
            self.assertEqual(client.wait_for_end(), ("returned", ""), name)
            self.assertRegex("".join(client.items), WHOLE_ANSWER, name)

    def test_answer_arrives_whole_streamed_or_not(self):
        server = self.start(token_ms=1)
        self.assert_whole_answers(self.ask(server, [*SDKS, "python/openai_without_streaming"]))

    def test_answer_that_fits_the_grace_period_is_finished(self):
        server = self.start(token_ms=150, grace=600)
        clients = self.ask(server, SDKS)
        server.signal()
        self.assert_whole_answers(clients)
        self.assertEqual(server.wait(), 0, server.output())

    def test_cut_answer_raises_an_api_error(self):
        server = self.start(token_ms=1000, grace=0)
        clients = self.ask(server, SDKS)
        server.signal()
        for name, client in clients.items():
            how, message = client.wait_for_end()
            self.assertEqual(how, "raised", name)
            self.assertIn("shutdown in progress", message, name)
            if name.endswith("openai"):
                self.assertRegex(message, r"\AAPIError: ", name)
        self.assertEqual(server.wait(), 0, server.output())

    def test_bad_request_is_told_what_is_wrong(self):
        url = f"http://{self.start().address}/v1/chat/completions"
        for body, complaint in [
            (b"{", "JSON"),
            (b"{}", "messages"),
            (b'{"messages": []}', "messages: at least one"),
            (b'{"messages": [{}], "max_tokens": 0}', "max_tokens: from 1"),
            (b'{"messages": [{}], "max_completion_tokens": 10001}', "max_tokens: from 1"),
            (b'{"messages": [{}], "stream": "yes"}', "stream"),
        ]:
            request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
            with self.assertRaises(urllib.error.HTTPError, msg=body) as refused:
                urllib.request.urlopen(request, timeout=PATIENCE)
            with refused.exception as response:
                self.assertEqual(response.status, 400)
                self.assertIn(complaint, json.load(response)["error"]["message"])
