"""How NCCL and RCCL fail, and the shared memory through which processes on one host talk."""

from compile_backends.base.log_figures import sizes
from compile_backends.base.outcome import Blame, Outcome
from compile_backends.base.signature import Depth, Signature, any_of

_MORE_SHARED_MEMORY = (
    "give Docker a larger --shm-size (such as 16g; its default is 64 MB) or --ipc=host; in Kubernetes, mount an "
    "emptyDir with `medium: Memory` at /dev/shm"
)
_FIND_THE_CAUSE = "run again with NCCL_DEBUG=INFO, and diagnose that log"

SIGNATURES = (
    Signature(
        Outcome.ENVIRONMENT,
        any_of(
            r"Error while creating shared memory segment|failed to extend /dev/shm|/dev/shm\S* .*No space left",
            r"Unable to initialize shared memory key|Failed to increase the shared memory pool size",
            r"insufficient shared memory \(shm\)|(?:run|ran|are) out of shared memory|unable to write to file </torch_",
            r"No space left on device.*(?:/dev/shm|/psm_)|(?i:insufficient space in) /dev/shm",
        ),
        f"/dev/shm is too small: {_MORE_SHARED_MEMORY}",
        figures=sizes(r"size \(?SIZE|to SIZE"),
        blame=Blame.DEVICE,
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"CCL WARN Call to posix_fallocate failed",
        f"/dev/shm is too small: {_MORE_SHARED_MEMORY}",
        blame=Blame.DEVICE,
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"Error while attaching to shared memory segment",
        f"the ranks cannot share /dev/shm: {_MORE_SHARED_MEMORY}. Failing that, set NCCL_CUMEM_HOST_ENABLE=0 or "
        "NCCL_SHM_DISABLE=1",
        blame=Blame.DEVICE,
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"CCL WARN .*\bibv_(?:reg_mr|create_[cq][qp])\w* failed",
        "InfiniBand could not pin memory: raise the limit (`ulimit -l unlimited`, Docker's --ulimit memlock=-1), or "
        "set NCCL_IB_DISABLE=1",
        blame=Blame.DEVICE,
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"CCL WARN Call to ibv_\w+ failed",
        "InfiniBand or RoCE is not set up between the nodes: check NCCL_IB_HCA and NCCL_IB_GID_INDEX, or set "
        "NCCL_IB_DISABLE=1",
        Depth.SYMPTOM,
        blame=Blame.DEVICE,
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"peer access is not supported between|CCL WARN .*(?:failed to peer with|peer mapping resources exhausted)",
        "these GPUs cannot reach each other's memory: set NCCL_P2P_DISABLE=1, and turn off the engine's custom "
        "all-reduce (--disable-custom-all-reduce)",
        blame=Blame.DEVICE,
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"Failed to bind NVLink SHARP|transport/nvls\.cc:\d+ .*NCCL WARN Cuda failure",
        "NVLink multicast failed: restart the fabric manager, or set NCCL_NVLS_ENABLE=0",
        Depth.SYMPTOM,
        blame=Blame.DEVICE,
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"Mismatched NCCL version|NCCL version mismatch|NCCL library is (?:too old|not backwards)",
        "install the same release of NCCL on every node, and the one that PyTorch was built for",
    ),
    Signature(
        Outcome.ENVIRONMENT,
        any_of(
            r"no socket interface found|NET/Socket : no interface found|Gloo connectFullMesh failed",
            r"socketFinalizeAccept: wrong (?:type|magic)|CCL WARN Connect to \S+ failed",
            r"socket\w+: [Cc]onnect (?:to \S+ )?(?:failed|returned).*(?:No route|unreachable|timed out|abort)",
        ),
        "the ranks cannot reach each other: set NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME to the network interface "
        "that joins the nodes, and check the firewall",
        Depth.SYMPTOM,
        blame=Blame.DEVICE,
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"NET/IB ?: Got completion (?:from peer|with error)",
        "an InfiniBand or RoCE transfer failed: unless a rank died first, check NCCL_IB_HCA and NCCL_IB_GID_INDEX, "
        "raise NCCL_IB_TIMEOUT, or set NCCL_IB_DISABLE=1",
        Depth.WRAPPER,
        blame=Blame.DEVICE,
    ),
    Signature(
        Outcome.TIMEOUT,
        r"Watchdog caught collective operation timeout|NCCL's watchdog got stuck|Heartbeat monitor timed out",
        "a rank waited for the others until its timeout: look for an earlier error on another rank. If it hangs at "
        "the first collective, set NCCL_P2P_DISABLE=1 or check NCCL_SOCKET_IFNAME; NCCL_DEBUG=INFO shows more",
        Depth.SYMPTOM,
    ),
    Signature(
        Outcome.TIMEOUT,
        r"Socket Timeout|client socket has timed out|waiting for clients\. \d+/\d+ clients joined",
        "not every rank joined: check that all of them started, and can reach the first node's address and port",
        Depth.SYMPTOM,
    ),
    Signature(
        Outcome.CRASH,
        r"ncclRemoteError|remote process exited or there was a network error|Connection closed by (?:remote )?peer",
        "another rank died or became unreachable: diagnose that rank's log",
        Depth.HINT,
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"ncclSystemError|NCCL (?:error|failure).*unhandled system error",
        f"most often /dev/shm is too small: {_MORE_SHARED_MEMORY}. Otherwise check NCCL_SOCKET_IFNAME, or "
        + _FIND_THE_CAUSE,
        Depth.HINT,
        blame=Blame.DEVICE,
    ),
    Signature(
        Outcome.CRASH,
        r"nccl(?:UnhandledCuda|Internal)Error|NCCL (?:error|failure).*(?:unhandled cuda|internal) error",
        f"NCCL does not say why: {_FIND_THE_CAUSE}. Common causes are a full GPU, a driver that is too old, and "
        "peer-to-peer access that does not work (NCCL_P2P_DISABLE=1)",
        Depth.HINT,
    ),
)
