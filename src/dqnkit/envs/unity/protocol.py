"""API-4, the protocol of Unity ML-Agents 0.4: its messages, and Python's end of the link."""

import functools
import os
import queue
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from dqnkit.errors import EnvError, require
from dqnkit.processes.child import ChildProcess, describe_exit

VERSION = "API-4"
SERVICE = "communicator_objects.UnityToExternal"
OK, CLOSE = 200, 400
STEP, RESET = 0, 1
DISCRETE, CONTINUOUS = 0, 1
EXTERNAL = 2

# Message: {field: (number, type)}, for the fields that we use. A list means "repeated".
# On the wire an enum is an int32, and a map is a repeated entry of key and value.
_SCHEMA: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "Message": {"header": (1, "Header"), "output": (2, "Output"), "input": (3, "Input")},
    "Header": {"status": (1, "int32")},
    "Output": {"rl": (1, "RlOutput"), "hello": (2, "Hello")},
    "Hello": {"name": (1, "string"), "version": (2, "string"), "brains": (5, ["Brain"])},
    "Brain": {
        "observation_size": (1, "int32"),
        "stack": (2, "int32"),
        "action_size": (3, "int32"),
        "action_type": (6, "int32"),
        "observation_type": (7, "int32"),
        "name": (8, "string"),
        "type": (9, "int32"),
    },
    "RlOutput": {"global_done": (1, "bool"), "brains": (2, ["AgentsEntry"])},
    "AgentsEntry": {"key": (1, "string"), "value": (2, "Agents")},
    "Agents": {"agents": (1, ["Agent"])},
    "Agent": {
        "observation": (1, ["float"]),
        "reward": (7, "float"),
        "done": (8, "bool"),
        "max_step_reached": (9, "bool"),
        "id": (10, "int32"),
    },
    "Input": {"rl": (1, "RlInput"), "setup": (2, "Setup")},
    "Setup": {"seed": (1, "int32")},
    "RlInput": {
        "brains": (1, ["ActionsEntry"]),
        "is_training": (3, "bool"),
        "command": (4, "int32"),
    },
    "ActionsEntry": {"key": (1, "string"), "value": (2, "Actions")},
    "Actions": {"actions": (1, ["Action"])},
    "Action": {"vector": (1, ["float"])},
}
_POLL_SECONDS = 0.1
_QUIT_SECONDS = 3.0


@functools.cache
def message_class() -> Any:
    """Built at run time, because generated code ties itself to one version of protobuf."""
    descriptors, pools, factory = (
        require(f"google.protobuf.{name}", "unity")
        for name in ("descriptor_pb2", "descriptor_pool", "message_factory")
    )
    file = descriptors.FileDescriptorProto(name="api4.proto", syntax="proto3")
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for name, (number, kind) in fields.items():
            label = "LABEL_OPTIONAL"
            if isinstance(kind, list):
                kind, label = kind[0], "LABEL_REPEATED"
            typed = {"type_name": kind} if kind in _SCHEMA else {"type": f"TYPE_{kind.upper()}"}
            message.field.add(name=name, number=number, label=label, **typed)
    pool = pools.DescriptorPool()
    pool.Add(file)
    return factory.GetMessageClass(pool.FindMessageTypeByName("Message"))


class Link:
    """Launches a player and talks to it.

    The player is the gRPC client: each of its calls carries an output, and waits for the next
    input as its reply. Two queues turn that around, into `exchange(input) -> output`.
    """

    def __init__(self, command: Sequence[str], timeout: float) -> None:
        grpc = require("grpc", "unity")
        self._message = message_class()
        self._timeout = timeout
        self._calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._closed = False
        handlers = {"Exchange": grpc.unary_unary_rpc_method_handler(self._answer)}
        self._server = grpc.server(
            ThreadPoolExecutor(1),
            [grpc.method_handlers_generic_handler(SERVICE, handlers)],
            options=[("grpc.so_reuseport", 0)],
        )
        port = self._server.add_insecure_port("127.0.0.1:0")
        try:
            self._player = ChildProcess(
                [*command, "--port", str(port)],
                env=os.environ | {"no_proxy": "localhost,127.0.0.1"},  # or gRPC would use a proxy
                stdout=2,  # Unity's banner must not mix with our own output
            )
        except OSError as error:
            raise EnvError(
                f"The Unity player {command[0]} cannot be started ({error.strerror}). Use the "
                "build for this system, and make it executable with chmod +x."
            ) from None
        self._server.start()

    def exchange(self, **input_: Any) -> Any:
        reply = self._message(header={"status": OK}, input=input_)
        self._replies.put(reply.SerializeToString())
        return self.receive()

    def receive(self, silence_advice: str = "If it is only slow, raise the env's timeout.") -> Any:
        """Wait for the player's next output."""
        # Counting polls leaves out any time for which the machine was suspended.
        for _ in range(max(1, round(self._timeout / _POLL_SECONDS))):
            try:
                return self._decode(self._calls.get(timeout=_POLL_SECONDS))
            except queue.Empty:
                if (code := self._player.process.poll()) is not None:
                    raise self._lose(
                        f"ended ({describe_exit(code)}). Look for the cause above, and in Unity's "
                        "Player.log. Without a display, keep headless=True."
                    ) from None
        raise self._lose(f"was silent for {self._timeout:g} s and was killed. {silence_advice}")

    def close(self, grace: float = _QUIT_SECONDS) -> None:
        if not self._closed:
            self._closed = True
            self._replies.put(self._farewell())
            self._player.stop(grace)
            self._server.stop(None).wait()

    def _answer(self, call: bytes, context: Any) -> bytes:
        self._calls.put(call)
        return self._farewell() if self._closed else self._replies.get()

    def _farewell(self) -> bytes:
        return bytes(self._message(header={"status": CLOSE}).SerializeToString())

    def _decode(self, call: bytes) -> Any:
        try:
            message = self._message.FromString(call)
        except require("google.protobuf.message", "unity").DecodeError:
            raise self._lose(f"does not speak {VERSION}. Use a build of ML-Agents 0.4.") from None
        if message.header.status != OK:
            raise self._lose("quit. Leave its window open while it is in use.")
        return message.output

    def _lose(self, fate: str) -> EnvError:
        self.close(grace=0)
        return EnvError(f"The Unity player {fate}")
