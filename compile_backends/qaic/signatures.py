"""How the Cloud AI 100 SDK and QEfficient fail. A failed activation alone does not say why, and stays unknown."""

from compile_backends.plugin import Blame, Depth, Outcome, Signature, any_of

# Qualcomm's own scripts pass these, so an SDK that refuses one must be from another release.
_STANDARD_OPTIONS = any_of(
    "retained-state|compile-only|convert-to-fp16|mxfp6-matmul|allow-mxint8-mdp-io|custom-IO-list-file",
    "network-specialization-config|mdp-load-partition-config|aic-hw-version|aic-enable-depth-first",
)

SIGNATURES = (
    Signature(
        Outcome.DEVICE_OOM,
        r"Memory resource exhausted",
        "the program does not fit the card: use dtype mx6 or kv_dtype int8, lower batch_size or the context, "
        "or raise tp_degree",
    ),
    Signature(Outcome.UNSUPPORTED, r"\[Operator-.*(?i:unsupported|not supported)"),
    Signature(
        Outcome.ENVIRONMENT,
        rf"Invalid option (?P<option>-(?:{_STANDARD_OPTIONS}))\b|type must be string, but is object",
        "the Apps SDK is not the release that QEfficient or the script expects: install matching releases",
    ),
    Signature(
        Outcome.UNSUPPORTED,
        r"Invalid option -\S+ Use -h",
        "the compiler does not take this flag: correct it, or drop it",
        Depth.SYMPTOM,
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"Unable to import.*qaicrt|Failed to find requested device ID|/opt/qti-aic/\S+ (?:No such file|not found)",
        "install the Platform and Apps SDKs, and check with `qaic-util -q` that the device is ready",
        blame=Blame.DEVICE,
    ),
    Signature(
        Outcome.COMPILE_ERROR,
        r"Error message: +\[Operator-|Unable to AddNodesToGraphFromModel|Function verification failed",
        "the compiler refuses this ONNX graph: export it again with the QEfficient release that matches the SDK",
        Depth.SYMPTOM,
    ),
    Signature(Outcome.TIMEOUT, r"IOCTL: Connection timed out", "the card did not answer: check it with `qaic-util -q`"),
)
