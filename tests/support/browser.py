"""Headless Chromium, driven through chromedriver's WebDriver protocol."""

import base64
import os
import re
import shutil
import subprocess
from contextlib import contextmanager

import httpx

_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--hide-scrollbars"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


class Browser:
    def __init__(self, client):
        self._client = client

    def send(self, route, **body):
        reply = self._client.post(route, json=body)
        assert reply.is_success, reply.text
        return reply.json()["value"]

    def open(self, path, width=1200, height=900):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.send("goog/cdp/execute", cmd="Emulation.setDeviceMetricsOverride", params=metrics)
        self.send("url", url=path.absolute().as_uri())

    def evaluate(self, expression):
        return self.send("execute/sync", script=f"return {expression}", args=[])

    def texts(self, selector):
        """The text of each element that can be seen."""
        found = f"[...document.querySelectorAll({selector!r})].filter(each => each.checkVisibility())"
        return self.evaluate(f"{found}.map(each => each.innerText.trim())")

    def click(self, selector):
        self.send(f"element/{self._element(selector)}/click")

    def type(self, selector, text):
        self.send(f"element/{self._element(selector)}/value", text=text)

    def errors(self):
        """What the console has complained of, such as a blocked script or request."""
        return [entry["message"] for entry in self.send("se/log", type="browser")]

    def screenshot(self):
        return base64.b64decode(self._client.get("screenshot").json()["value"])

    def _element(self, selector):
        (element,) = self.send("element", using="css selector", value=selector).values()
        return element


@contextmanager
def chromium():
    options = {"goog:chromeOptions": {"binary": shutil.which("chromium"), "args": _FLAGS}}
    with subprocess.Popen(["chromedriver", "--port=0"], stdout=subprocess.PIPE, text=True) as driver:
        try:
            port = next(
                filter(None, (re.search(r"successfully on port (\d+)", line) for line in driver.stdout))
            )[1]
            with httpx.Client(
                base_url=f"http://127.0.0.1:{port}/session/", timeout=120, trust_env=False
            ) as client:
                started = client.post(
                    str(client.base_url)[:-1], json={"capabilities": {"alwaysMatch": options}}
                )
                assert started.is_success, started.text
                client.base_url = session = f"{client.base_url}{started.json()['value']['sessionId']}"
                try:
                    yield Browser(client)
                finally:
                    client.delete(session)
        finally:
            driver.terminate()
