"""A shop's site on an origin of its own, and the service that its pages call."""

import hmac
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

from purerec.serve import ListenConfig, ServeConfig
from purerec.serve.console.site import Site
from tests.serve.running import ThreadServer

KEY, SECRET = "a-key-of-sixteen-or-more", "the-shops-own-secret"
HOSTILE = '<img src=x onerror=alert(1)> "&amp;" {{ 7 * 7 }}'
COST, SUPPLIER = 0.4321, "Secret Supplies"
_PICTURE = b'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 9 9"><circle cx="4" cy="4" r="3"/></svg>'
_ADDRESSES = (f"203.0.{number // 250}.{number % 250}" for number in count())


def theme_of(item_id):
    return int(item_id[1:]) // 10


class ShopSite:
    """Each of `pages` is a path's headers and markup. Any other path is a picture, and one under /slow/ hangs."""

    def __init__(self):
        pages, self.released = {}, threading.Event()
        self.pages, released = pages, self.released

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                headers, body = pages.get(self.path.partition("?")[0], ({"Content-Type": "image/svg+xml"}, _PICTURE))
                self.send_response(200)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            def do_POST(self):
                if self.path.startswith("/slow/"):
                    released.wait(60)

            def log_message(self, *message):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.origin = f"http://localhost:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self):
        self.released.set()
        self._server.shutdown()
        self._server.server_close()


class BrowserServer(ThreadServer):
    """With a key, which `client` sends, and a console."""

    def __init__(self, model, log, origin, store=None, **config):
        listen = ListenConfig(keys=(KEY,), origins=(origin,), public_columns=("colour",))
        super().__init__(model, log, store, listen=listen, console=self, **config)
        self.origin, self.address = origin, str(self.client.base_url).rstrip("/")
        self.client.headers["X-API-Key"] = KEY
        self.console = Site(ServeConfig(model, **config), log, store)

    def page(self, request):
        return self.console.page(request)

    def as_browser(self, method, path, headers=(), **body):
        """With no key, and from the shop's origin unless `headers` say otherwise."""
        request = self.client.build_request(method, path, headers={"Origin": self.origin, **dict(headers)}, **body)
        del request.headers["X-API-Key"]
        return self.client.send(request)

    def counts(self, kind):
        self.service.activity.save()
        return dict(self.service.live.store.site_counts().filter(kind=kind).select("name", "count").rows())

    def __exit__(self, *error):
        super().__exit__(*error)
        self.console.close()


class Visitor:
    """Calls the routes as the script would, from an address of its own behind a proxy."""

    def __init__(self, server, address=None, **fields):
        self.server, self.address, self.fields = server, address or next(_ADDRESSES), {"consent": True, **fields}

    def post(self, route, **body):
        headers = {"X-Forwarded-For": self.address}
        answer = self.server.as_browser("POST", f"/v1/browser/{route}", headers, json=self.fields | body)
        if answer.is_success:
            self.fields["visitor"] = answer.json()["visitor"]
        return answer

    def block(self, name="for-you", **settings):
        return self.post("page", blocks=[{"name": name, **settings}]).raise_for_status().json()["blocks"][0]

    def items(self, name="for-you", **settings):
        return [card["item_id"] for card in self.block(name, **settings)["items"]]

    def report(self, event, *item_ids, **details):
        events = [{"event": event, "items": [[item_id] for item_id in item_ids], **details}]
        return self.post("events", events=events).raise_for_status().json()

    def click(self, block, item_id):
        self.post("events", events=[{"event": "click", "slate": block["slate"], "item_id": item_id}]).raise_for_status()

    @property
    def user_id(self):
        return self.fields["visitor"].rpartition(".")[0]


def token_of(user_id, secret=SECRET, seconds=3600):
    """Written out as docs/deploying.md states it, and not with the service's own function."""
    message = f"{user_id}.{int(time.time()) + seconds}"
    return f"{message}.{hmac.new(secret.encode(), message.encode(), 'sha256').hexdigest()}"
