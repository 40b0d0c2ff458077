"""An MCP server behind OAuth, with its authorization server. Usage: oauth_server.py FOLDER. It prints its port.

It holds a client to PKCE, its redirect address and its secret, and takes each code and refresh token once. `read`
needs the scope `read`, and `write` the scope `write`. A file in FOLDER changes what it does: `revoked` voids the
access tokens so far, `banned` the refresh tokens too, `expired` the registered clients, `deny` refuses the next
sign-in, `hidden` hides the metadata, `bare` leaves out the challenge, and `issuer` names another authorization server.
A browser says who signs in with the parameter `user`, and a call's result then ends with that name.
"""

import base64
import hashlib
import json
import secrets
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

Json = dict[str, Any]

FOLDER = Path(sys.argv[1])
clients: dict[str, Json] = {"robot": {"secret": "robot-secret-5e4d3c2b"}, "public": {"secret": None}}
grants: dict[str, Json] = {}
tokens: dict[str, str] = {}
users: dict[str, str] = {}


def taken(name: str) -> bool:
    exists = (FOLDER / name).exists()
    (FOLDER / name).unlink(missing_ok=True)
    return exists


class Handler(BaseHTTPRequestHandler):
    def reply(self, status: int, body: Json | None = None, header: tuple[str, str] | None = None) -> None:
        self.send_response(status)
        self.send_header("content-type", "application/json")
        if header:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(b"" if body is None else json.dumps(body).encode())

    def origin(self) -> str:
        return f"http://{self.headers['host']}"

    def do_GET(self) -> None:
        path, origin = urlsplit(self.path).path, self.origin()
        if (FOLDER / "hidden").exists():
            self.reply(404)
        elif path.startswith("/.well-known/oauth-protected-resource"):
            issuer = (FOLDER / "issuer").read_text() if (FOLDER / "issuer").exists() else origin
            self.reply(200, {"resource": f"{origin}/mcp", "authorization_servers": [issuer]})
        elif path == "/.well-known/oauth-authorization-server":
            endpoints = {f"{name}_endpoint": f"{origin}/{name}" for name in ("authorization", "token", "registration")}
            self.reply(200, {"issuer": origin, "code_challenge_methods_supported": ["S256"], **endpoints})
        elif path == "/authorization":
            self.authorize(dict(parse_qsl(urlsplit(self.path).query)))
        else:
            self.reply(405)

    def authorize(self, asked: dict[str, str]) -> None:
        assert asked["client_id"] == "public" or asked["redirect_uri"] in clients[asked["client_id"]]["redirect_uris"]
        code = secrets.token_hex()
        grants[code] = asked
        answer = {"error": "access_denied"} if taken("deny") else {"code": code}
        query = urlencode({**answer, "state": asked["state"]})
        self.reply(302, header=("location", f"{asked['redirect_uri']}?{query}"))

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"])).decode()
        if self.path == "/registration":
            name, client = secrets.token_hex(), {**json.loads(body), "secret": secrets.token_hex()}
            clients[name] = client
            self.reply(201, {**json.loads(body), "client_id": name, "client_secret": client["secret"]})
        elif self.path == "/token":
            self.give_token(dict(parse_qsl(body)))
        else:
            self.serve(json.loads(body))

    def give_token(self, asked: dict[str, str]) -> None:
        basic = base64.b64decode(self.headers.get("authorization", "").removeprefix("Basic ")).decode()
        name, secret = basic.split(":") if basic else (asked.get("client_id", ""), asked.get("client_secret"))
        if taken("expired"):
            clients.clear()
        if name not in clients:
            self.reply(401, {"error": "invalid_client"})
            return
        is_robot = asked["grant_type"] == "client_credentials"
        wish = {"scope": asked.get("scope", "read")}
        grant = wish if is_robot else grants.pop(asked.get("code") or asked["refresh_token"], None)
        digest = hashlib.sha256(asked.get("code_verifier", "").encode()).digest()
        proof = base64.urlsafe_b64encode(digest).decode().rstrip("=")
        if grant is None or clients[name]["secret"] != secret or grant.get("code_challenge", proof) != proof:
            self.reply(400, {"error": "invalid_grant"})
            return
        access, refresh = secrets.token_hex(), secrets.token_hex()
        tokens[access] = grant["scope"]
        users[access] = grant.get("user", "")
        grants[refresh] = {"scope": grant["scope"], "user": users[access]}
        with (FOLDER / "issued").open("a") as issued:
            issued.write(f"{access}\n{refresh}\n")
        more = {} if is_robot else {"refresh_token": refresh}
        self.reply(200, {"access_token": access, "token_type": "Bearer", "scope": grant["scope"], **more})

    def serve(self, message: Json) -> None:
        if taken("banned"):
            tokens.clear()
            grants.clear()
        if taken("revoked"):
            tokens.clear()
        token = self.headers.get("authorization", "").removeprefix("Bearer ")
        needed = message.get("params", {}).get("name", "read")
        if token not in tokens and (FOLDER / "bare").exists():
            self.reply(401)
        elif token not in tokens:
            metadata = f"{self.origin()}/.well-known/oauth-protected-resource/mcp"
            self.reply(401, header=("www-authenticate", f'Bearer resource_metadata="{metadata}", scope="read"'))
        elif needed not in tokens[token].split():
            self.reply(403, header=("www-authenticate", f'Bearer error="insufficient_scope", scope="{needed}"'))
        elif "id" not in message:
            self.reply(202)
        else:
            info = {"name": "test", "version": "1"}
            words = f"{tokens[token]} by {token} {users[token]}".strip()
            results: Json = {
                "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info},
                "tools/list": {"tools": [{"name": it, "inputSchema": {"type": "object"}} for it in ("read", "write")]},
                "tools/call": {"content": [{"type": "text", "text": words}]},
            }
            self.reply(200, {"jsonrpc": "2.0", "id": message["id"], "result": results[message["method"]]})


server = HTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
