#!/usr/bin/python3
"""Runs in a guest: a device plugin with two widgets, speaking the kubelet's real gRPC API."""

import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import grpc

DIRECTORY = "/var/lib/kubelet/device-plugins"
ENDPOINT = "widget.sock"


def message(*fields: bytes) -> bytes:
    """A protocol buffer whose fields 1, 2 and so on are these short strings or messages."""
    return b"".join(bytes([number << 3 | 2, len(field)]) + field for number, field in enumerate(fields, 1))


def list_and_watch(_request: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
    yield b"".join(message(message(name, b"Healthy")) for name in (b"a", b"b"))
    ended = threading.Event()
    context.add_callback(ended.set)
    ended.wait()


def serve() -> grpc.Server:
    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(lambda *_: message(message(message(b"WIDGET", b"yes")))),
    }
    server = grpc.server(ThreadPoolExecutor(8), [grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)])
    server.add_insecure_port(f"unix://{DIRECTORY}/{ENDPOINT}")
    server.start()
    return server


def register() -> None:
    options = [("grpc.default_authority", "localhost")]
    with grpc.insecure_channel(f"unix://{DIRECTORY}/kubelet.sock", options) as channel:
        request = message(b"v1beta1", ENDPOINT.encode(), b"lab.invalid/widget")
        channel.unary_unary("/v1beta1.Registration/Register")(request, timeout=20)


os.makedirs(DIRECTORY, exist_ok=True)
while True:
    running = serve()
    try:
        register()
        print("registered", flush=True)
        # A kubelet that starts deletes the plugins' sockets.
        while os.path.exists(f"{DIRECTORY}/{ENDPOINT}"):
            time.sleep(1)
    except grpc.RpcError as error:
        print("cannot register:", error.code(), flush=True)
        time.sleep(2)
    running.stop(0).wait()
