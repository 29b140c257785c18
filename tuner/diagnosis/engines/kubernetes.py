"""How pods and containers fail, as `kubectl describe`, `kubectl get` and the events show it."""

from compile_backends.base.log_figures import sizes
from compile_backends.base.outcome import Blame, Outcome
from compile_backends.base.signature import Depth, Signature, any_of
from tuner.diagnosis.engine import KnownEngine, Remedy

_RAISE_THE_LIMIT = (
    "the container used more RAM than its limit, which is the host's memory and not the GPU's: raise the pod's memory "
    "limit (resources.limits.memory; in Docker, --memory). Loading weights and /dev/shm both count towards it"
)
_SLOW_START = (
    "if the model was still loading, give it longer: add a startupProbe, or raise its failureThreshold or the "
    "probe's initialDelaySeconds"
)

_SIGNATURES = (
    Signature(
        Outcome.HOST_OOM,
        r"(?:(?i:reason|status|terminated)\"?[:=] *\"?|was |got |\s\s|Init:)OOMKilled\b|^OOMKilled|OOMKilled\"?: *true",
        _RAISE_THE_LIMIT,
        figures=sizes(capacity=r"Limits:\s+(?:\S+: +\S+\s+){0,4}?memory: +SIZE", lines=20),
    ),
    Signature(
        Outcome.HOST_OOM,
        r"Memory cgroup out of memory",
        _RAISE_THE_LIMIT,
        figures=sizes(held="anon-rss:SIZE"),
    ),
    Signature(
        Outcome.HOST_OOM,
        r"node was low on resource: \[?memory|node had condition: \[MemoryPressure",
        "the node ran short of RAM and evicted the pod: raise the pod's resources.requests.memory to what it uses, or "
        "use a larger node",
        figures=sizes(held="was using SIZE"),
    ),
    Signature(
        Outcome.ENVIRONMENT,
        any_of(
            r"node was low on resource: ephemeral-storage|ephemeral local storage usage exceeds",
            r"Usage of EmptyDir volume .*exceeds the limit|node had condition: \[DiskPressure",
        ),
        "the pod was evicted for its use of disk: keep the model cache on a persistent volume, or raise "
        "ephemeral-storage or the emptyDir's sizeLimit",
        figures=sizes(held="was using SIZE", capacity='limit (?:of containers )?"?SIZE'),
        blame=Blame.MACHINE,
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"Insufficient (?:[\w.]+\.(?:com|ai))/\w",
        "no node has that many devices free: end the pods that hold them, ask for fewer, or add a node. If `kubectl "
        "describe node` lists none, install the vendor's device plugin",
        Depth.SYMPTOM,
        blame=Blame.DEVICE,
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"0/\d+ nodes are available",
        "the pod cannot be scheduled: lower its resources.requests, or correct the tolerations, nodeSelector or "
        "volume claim that the message names",
        Depth.WRAPPER,
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"UnexpectedAdmissionError",
        "the node could not give the pod its device: check that one is free, and that the device plugin is running",
        Depth.WRAPPER,
        blame=Blame.DEVICE,
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"ErrImagePull|ImagePullBackOff|Failed to pull image",
        "the image cannot be pulled: check its name and tag, and the pod's imagePullSecrets",
        Depth.SYMPTOM,
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"unsatisfied condition: cuda>=",
        "the host's driver is too old for this image: upgrade the driver, or use an image built for an older CUDA",
        blame=Blame.DEVICE,
    ),
    Signature(
        Outcome.ENVIRONMENT,
        any_of(
            r"could not select device driver|nvidia-container-cli: \w+ error|no runtime for \"nvidia\"",
            r"(?i:unknown or invalid runtime name): nvidia|unresolvable CDI devices|Allocate failed due to",
        ),
        "the container runtime cannot pass the GPU in: check the driver, the NVIDIA Container Toolkit and, in "
        "Kubernetes, the device plugin",
        blame=Blame.DEVICE,
    ),
    Signature(
        Outcome.TIMEOUT,
        r"failed (?:liveness|startup) probe",
        f"Kubernetes restarted the container because its probe failed; {_SLOW_START}",
        Depth.SYMPTOM,
    ),
    Signature(
        Outcome.TIMEOUT,
        r"(?:Liveness|Startup) probe failed|KeyboardInterrupt: terminated",
        f"a failed probe makes Kubernetes stop the container; {_SLOW_START}",
        Depth.HINT,
    ),
)

ENGINE = KnownEngine(
    r"\bkubectl |\bkubelet\b|Last State: +Terminated|CrashLoopBackOff|kubepods|command terminated with exit code",
    _SIGNATURES,
    (Remedy(Outcome.HOST_OOM, f"most likely {_RAISE_THE_LIMIT}"),),
)
