"""Calls functions on a started Ray, from any thread."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

from search_spaces.errors import TunerError
from search_spaces.privacy.masking import mask
from tuner.workers.deadline import OutOfTimeError, check_deadline
from tuner.workers.ray_adapter import draining_nodes

_POLL_SECONDS = 0.5
_AGENT_THREADS = 64
_SETTLE_SECONDS = 2  # a node that is shut down ends its trials' processes a moment before Ray's own
_OWN_NODE_GONE = "Ray has died on the driver's own node. Finished trials are kept, and `tuner resume` goes on"
NODE_LABEL = "ray.io/node-id"


class WorkerLostError(Exception):
    """A worker died. Its trial is started again."""

    attempts = 3  # how often one trial may meet this error


class NodeLostError(WorkerLostError):
    """A node has gone, or the files that it built have."""

    attempts = 10  # spot nodes go often; the limit is only for a config that takes its node down


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


class _Agent:
    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)


class Remote:
    def __init__(self, ray: Any) -> None:
        self.ray, self._task = ray, ray.remote(max_retries=0)(_call)
        self.own_node: str = ray.get_runtime_context().get_node_id()
        self._agents: dict[str, Any] = {}
        self._closed, self._lock = threading.Event(), threading.Lock()

    def close(self) -> None:
        """Ends every wait, so that no thread is inside Ray when it shuts down."""
        self._closed.set()

    def check_open(self) -> None:
        if self._closed.is_set():
            raise InterruptedError
        check_deadline()

    def work(self, node: str | None, claim: Mapping[str, float], function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls the function in a worker of its own, which holds the Ray resources in `claim`."""
        task = self.start(_on(node), claim, function, *arguments)
        try:
            return self.result(task, node)
        except OutOfTimeError:
            self.ray.cancel(task, force=True)  # its children die with the worker
            raise

    def start(
        self, labels: Mapping[str, str], claim: Mapping[str, float], function: Callable[..., Any], *arguments: Any
    ) -> Any:
        """Starts a task, which waits for a node that matches `labels` and has the resources in `claim` free."""
        others = dict(claim)
        options = {f"num_{name.lower()}s": others.pop(name, 0) for name in ("CPU", "GPU")}
        options |= {"memory": others.pop("memory")} if "memory" in others else {}
        return self._task.options(**options, resources=others, label_selector=labels).remote(function, *arguments)

    def submit(self, node: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Starts a brief call. One actor per node takes all of these, or Ray would start a process for each."""
        with self._lock:
            if node not in self._agents:
                options = {"num_cpus": 0, "max_concurrency": _AGENT_THREADS, "label_selector": _on(node)}
                self._agents[node] = self.ray.remote(_Agent).options(**options).remote()
            return self._agents[node].call.remote(function, *arguments)

    def release(self, node: str) -> None:
        """Ends the node's actor. While that lives, Ray does not count the node as idle, and never scales it down."""
        with self._lock:
            if agent := self._agents.pop(node, None):
                self.ray.kill(agent)

    def call(self, node: str, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.result(self.submit(node, function, *arguments), node)

    def result(self, reference: Any, *nodes: str | None) -> Any:
        """Waits for a call's result. `nodes` are watched, because Ray may wait for ever on a node that has died."""
        watched, errors = {node for node in nodes if node}, self.ray.exceptions
        while not self.ray.wait([reference], timeout=_POLL_SECONDS)[0]:
            self.check_open()
            if watched and not watched <= self.living_nodes().keys():
                raise NodeLostError("its node is gone")
        try:
            return self.ray.get(reference)
        except errors.RayError as error:
            cause = error.cause if isinstance(error, errors.RayTaskError) else error
            if not isinstance(cause, errors.RayError):
                raise cause from error
            if isinstance(cause, errors.LocalRayletDiedError):
                raise TunerError(_OWN_NODE_GONE) from error
            if not isinstance(cause, (errors.RayActorError, errors.ActorUnschedulableError)):
                raise WorkerLostError(mask(str(cause))) from error
            with self._lock:
                for node in watched:
                    self._agents.pop(node, None)
            raise NodeLostError(mask(str(cause))) from error

    def check_not_lost(self, node: str) -> None:
        """Raises NodeLostError if the node is going away. Ray's list of nodes can take half a minute to show that."""
        self._closed.wait(_SETTLE_SECONDS)
        self.check_open()
        if not self.living_nodes().get(node, {}).get("IsOpen"):
            raise NodeLostError("its node is gone")
        try:
            self.work(node, {}, int)
        except WorkerLostError as error:
            raise NodeLostError("its node is gone") from error

    def living_nodes(self) -> dict[str, dict[str, Any]]:
        """Returns Ray's entry for each node, with `IsOpen` added: false while Ray waits for its work to end."""
        for node in (draining := draining_nodes()):
            self.release(node)
        living = {n["NodeID"]: n | {"IsOpen": n["NodeID"] not in draining} for n in self.ray.nodes() if n["Alive"]}
        if self.own_node not in living:
            raise TunerError(_OWN_NODE_GONE)
        return living


def _on(node: str | None) -> dict[str, str]:
    return {NODE_LABEL: node} if node else {}
