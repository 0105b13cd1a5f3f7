"""A hub on loopback, and a real model of a few kilobytes for it to serve."""

import hashlib
import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from gguf import GGMLQuantizationType, quantize
from gguf.vocab import bytes_to_unicode

from tui.runtime.providers.local import catalog, convert, hub

WIDTH, HEADS = 64, 4
SPECIAL = ("<|im_start|>", "<|im_end|>")
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def safetensors(tensors):
    header, body = {}, b""
    for name, values in tensors.items():
        data = quantize(values.astype(np.float32), GGMLQuantizationType.BF16).tobytes()
        span = [len(body), len(body) + len(data)]
        header[name] = {"dtype": "BF16", "shape": values.shape, "data_offsets": span}
        body += data
    listing = json.dumps(header).encode()
    return len(listing).to_bytes(8, "little") + listing + body


@pytest.fixture(scope="session")
def tensors():
    """One layer of noise: it says nothing sensible, so only a grammar can shape its replies."""
    square, narrow = (WIDTH, WIDTH), (WIDTH // 2, WIDTH)
    shapes = {"embed_tokens": (288, WIDTH), "norm": (WIDTH,)} | {
        f"layers.0.{name}": shape
        for name, shape in {
            "input_layernorm": (WIDTH,),
            "post_attention_layernorm": (WIDTH,),
            "self_attn.q_proj": square,
            "self_attn.k_proj": narrow,
            "self_attn.v_proj": narrow,
            "self_attn.o_proj": square,
            "mlp.gate_proj": square,
            "mlp.up_proj": square,
            "mlp.down_proj": square,
        }.items()
    }
    noise = np.random.default_rng(0)
    return {f"model.{name}.weight": noise.normal(0, 0.1, shape) for name, shape in shapes.items()}


@pytest.fixture(scope="session")
def weights(tensors):
    """The files of a publisher's repository."""
    vocabulary = {text: n for n, text in enumerate([*bytes_to_unicode().values(), "ab"])}
    added = [{"id": 257 + n, "content": text, "special": True} for n, text in enumerate(SPECIAL)]
    config = {
        "model_type": "smollm3",
        "vocab_size": 288,
        "max_position_embeddings": 8192,
        "num_hidden_layers": 1,
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_attention_heads": HEADS,
        "num_key_value_heads": HEADS // 2,
        "rms_norm_eps": 1e-6,
        "rope_theta": 10_000.0,
        "bos_token_id": 257,
        "eos_token_id": 258,
    }
    tokenizer = {"model": {"vocab": vocabulary, "merges": ["a b"]}, "added_tokens": added}
    named = list(tensors.items())
    return {
        "README.md": b"Not needed.",
        "config.json": json.dumps(config).encode(),
        "tokenizer.json": json.dumps(tokenizer).encode(),
        "tokenizer_config.json": b'{"eos_token": "<|im_end|>"}',
        "chat_template.jinja": TEMPLATE.encode(),
        "model-1.safetensors": safetensors(dict(named[:4])),
        "model-2.safetensors": safetensors(dict(named[4:])),
    }


@pytest.fixture(scope="session")
def noise_model(weights, tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    for name, data in weights.items():
        (folder / name).write_bytes(data)
    convert.convert(folder, folder / "noise.gguf", GGMLQuantizationType.Q8_0)
    return folder / "noise.gguf"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), HubHandler)
        self.repos = {}  # any other is refused
        self.status = None  # answers everything with this
        self.faults = []  # one for each download: cut, corrupt, stall, no-range or a status
        self.downloads = []  # (file, the Range header)
        self.release = threading.Event()  # ends a stall

    def handle_error(self, request, client_address):
        """Tests hang up on purpose."""


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        match self.path.split("/")[1:]:
            case _ if self.server.status:
                self.answer(self.server.status, b"<html>")
            case ["api", "models", owner, name, "tree", "main"] if (
                files := self.server.repos.get(f"{owner}/{name}")
            ) is not None:
                self.answer(200, json.dumps([entry(*file) for file in files.items()]).encode())
            case [owner, name, "resolve", "main", file]:
                self.answer(302, b"", location=f"/cdn/{owner}/{name}/{file}")
            case ["cdn", owner, name, file]:
                self.download(file, self.server.repos[f"{owner}/{name}"][file])
            case _:
                self.answer(403, b"")

    def download(self, file, data):
        fault = self.server.faults.pop(0) if self.server.faults else None
        wanted = self.headers["range"]
        self.server.downloads.append((file, wanted))
        if isinstance(fault, int):
            return self.answer(fault, b"")
        start = int(wanted[6:-1]) if wanted and fault != "no-range" else 0
        body = (data[::-1] if fault == "corrupt" else data)[start:]
        self.send_response(206 if start else 200)
        self.send_header("content-length", len(body))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2])
        if fault == "stall":
            self.server.release.wait()
        if fault != "cut":
            self.wfile.write(body[len(body) // 2 :])
        return None

    def answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in (headers | {"content-length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def entry(name, data):
    listed = {"type": "file", "path": name, "size": len(data)}
    listed["oid"] = hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()
    if name.endswith((".gguf", ".safetensors")):
        listed |= {"oid": "0" * 40, "lfs": {"oid": hashlib.sha256(data).hexdigest()}}
    return listed


@pytest.fixture(autouse=True)
def mock_hub(monkeypatch):
    """Every test here is on an 8 GB machine whose hub is this one."""
    server = Hub()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setenv("LLAMA_ARG_THREADS", "1")
    monkeypatch.setattr(hub, "RETRY_WAITS_S", (0, 0))
    monkeypatch.setattr(catalog, "memory", lambda: 8 * catalog.GIB)
    monkeypatch.setattr(catalog, "FALLBACK", replace(catalog.FALLBACK, size=1_000_000))
    yield server
    server.release.set()
    server.shutdown()
    server.server_close()
