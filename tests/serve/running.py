"""A real server on a free loopback port."""

import json
import os
import re
import subprocess
import sys
import threading
import time

import httpx
from prometheus_client.parser import text_string_to_metric_families

from purerec.serve import ListenConfig, ServeConfig
from purerec.serve.server import bind, make_server
from purerec.serve.service import Service

PUREREC = [sys.executable, "-c", "from purerec.cli.app import main; main()"]


def environment(**changes):
    return {name: value for name, value in os.environ.items() if name != "PUREREC_API_KEY"} | changes


class _Client:
    def __enter__(self):
        return self

    def post(self, route, **body):
        return self.client.post(f"/v1/{route}", json=body)

    def slate(self, user_id="u001", route="recommend", **body):
        answer = self.post(route, user_id=user_id, **body)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def items(self, user_id="u001", **body):
        return [row["item_id"] for row in self.slate(user_id, **body)["items"]]

    def send(self, route, *entries):
        answer = self.post(route, **{route: entries})
        assert answer.status_code == 200, answer.text
        return answer.json()

    def policy(self, user_id="u001", **body):
        """Each item of one slate, with its predicted response."""
        return {row["item_id"]: row["response"] for row in self.slate(user_id, **body)["items"]}

    def health(self):
        return self.client.get("/healthz").raise_for_status().json()

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.client.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        return sum(
            sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()
        )

    def logged(self, kind="assignments"):
        lines = [line for file in self.log.glob(f"{kind}-*") for line in file.read_text().splitlines(keepends=True)]
        return [json.loads(line) for line in lines if line.endswith("\n")]


class Server(_Client):
    """A process of its own."""

    def __init__(self, model, log, *options, program=PUREREC, verb="serve", **variables):
        self.log, self.said = log, []
        command = [*program, verb, model, "--port", "0", "--log", log, *options]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment(**variables))
        for line in self.process.stderr:
            self.said.append(line)
            if ready := re.search(r"Ready at (\S+)", line):
                break
        else:
            raise AssertionError("".join(self.said))
        threading.Thread(target=lambda: self.said.extend(self.process.stderr), daemon=True).start()
        self.client = httpx.Client(base_url=ready[1], trust_env=False, timeout=120)

    def __exit__(self, *error):
        self.client.close()
        self.process.kill()
        self.process.wait()


class ThreadServer(_Client):
    """The same server in this process, which spares the imports."""

    def __init__(self, model, log, store=None, listen=None, console=None, **config):
        self.log, self.service = log, Service(ServeConfig(model, **config), log, store)
        listener = bind(ListenConfig(port=0))
        self._server = make_server(self.service, listen or ListenConfig(), listener, console)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self.client = httpx.Client(
            base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", trust_env=False, timeout=120
        )
        self._thread.start()

    def __exit__(self, *error):
        self.client.close()
        self._server.should_exit = True
        self._thread.join()


def wait_until(condition, describe=str):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, describe()
        time.sleep(0.05)
