"""An OpenAI-style server on the loopback interface, with the Batch API, whose answers a test scripts."""

import base64
import contextlib
import io
import json
import math
import re
import threading
from dataclasses import dataclass, field
from email.parser import BytesParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image

DROP = object()  # close the connection without an answer


@dataclass
class Raw:
    status: int
    body: object
    headers: dict = field(default_factory=dict)


def failure(status, message="no", headers=None, **fields):
    return Raw(status, {"error": {"message": message, **fields}}, headers or {})


def completion(text, top=None, finish="stop", **message):
    """`top` gives the first token's rivals, the chosen one first."""
    logprobs = None
    if top:
        first = next(iter(top))
        rivals = [{"token": token, "logprob": math.log(chance)} for token, chance in top.items()]
        rest = [{"token": text[len(first) :], "logprob": 0, "top_logprobs": []}] if text != first else []
        logprobs = {"content": [{**rivals[0], "top_logprobs": rivals}, *rest]}
    choice = {
        "message": {"role": "assistant", "content": text, **message},
        "finish_reason": finish,
        "logprobs": logprobs,
    }
    return {"choices": [choice], "model": "loopback", "usage": {"prompt_tokens": 1000, "completion_tokens": 10}}


def chance_of_yes(chance):
    top = dict(sorted({"Yes": chance, "No": 1 - chance}.items(), key=lambda pair: -pair[1]))
    return completion(next(iter(top)), top)


def number_of(body):
    return int(re.search(r"number (\d+)", json.dumps(body["messages"]))[1])


def text_of(message):
    content = message["content"]
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def asked(body):
    return text_of(body["messages"][-1])


def files_of(message):
    parts = message["content"] if isinstance(message["content"], list) else []
    return [base64.b64decode(part["image_url"]["url"].partition(",")[2]) for part in parts if "image_url" in part]


def images_of(message):
    return [Image.open(io.BytesIO(data)) for data in files_of(message)]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(OSError, ValueError):  # clients are killed on purpose
            super().handle()

    def respond(self):
        data = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        self.server.paths.append(self.path)
        self.server.headers.append([(name.lower(), value) for name, value in self.headers.items()])
        answer = self.server.route(self.command, self.path.partition("?")[0].split("/")[2:], self.headers, data)
        if answer is DROP:
            self.close_connection = True
            return
        raw = answer if isinstance(answer, Raw) else Raw(200, answer)
        content = raw.body if isinstance(raw.body, bytes) else json.dumps(raw.body).encode()
        self.send_response(raw.status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(content), **raw.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_DELETE = respond


class Server(ThreadingHTTPServer):
    request_queue_size = 256
    block_on_close = False

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.answer = lambda body: "SEXIST"
        self.bodies, self.headers, self.paths = [], [], []
        self.files, self.batches, self.batched = {}, {}, []
        self.batch_status, self.lose_creation_reply = "completed", False
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def complete(self, body):
        answer = self.answer(body)
        return completion(answer) if isinstance(answer, str) else answer

    def route(self, method, path, headers, data):
        match method, path:
            case "POST", ["chat", "completions"]:
                self.bodies.append(body := json.loads(data))
                return self.complete(body)
            case "POST", ["files"]:
                form = BytesParser().parsebytes(f"Content-Type: {headers['Content-Type']}\r\n\r\n".encode() + data)
                return {"id": self.keep(next(p for p in form.walk() if p.get_filename()).get_payload(decode=True))}
            case "GET", ["files", name, "content"]:
                return Raw(200, self.files[name])
            case "DELETE", ["files", name]:
                self.files[name] = None
                return {"id": name, "deleted": True}
            case "POST", ["batches"]:
                batch = self.start_batch(json.loads(data)["input_file_id"])
                return DROP if self.lose_creation_reply else batch
            case "GET", ["batches"]:
                return {"data": list(self.batches.values()), "has_more": False}
            case "GET", ["batches", name]:
                return self.batches[name] | {"status": self.batch_status} if name in self.batches else failure(404)
        return failure(404)

    def keep(self, content):
        self.files[name := f"file-{len(self.files)}"] = content
        return name

    def start_batch(self, file):
        """A request that the script drops is left unanswered, as in an expired batch."""
        outputs = {"output_file_id": [], "error_file_id": []}
        for entry in map(json.loads, self.files[file].splitlines()):
            self.batched.append(entry)
            if (answer := self.complete(entry["body"])) is not DROP:
                raw = answer if isinstance(answer, Raw) else Raw(200, answer)
                line = {"custom_id": entry["custom_id"], "response": {"status_code": raw.status, "body": raw.body}}
                outputs["output_file_id" if raw.status == 200 else "error_file_id"].append(json.dumps(line))
        files = {key: self.keep("\n".join(reversed(lines)).encode()) for key, lines in outputs.items() if lines}
        name = f"batch-{len(self.files)}"
        self.batches[name] = {"id": name, "input_file_id": file, "status": "validating", **files}
        return self.batches[name]
