"""Failures that any toolchain can have, as the kernel, the loader, shells, Python and C++ report them."""

from compile_backends.base.log_figures import sizes
from compile_backends.base.outcome import Blame, Outcome
from compile_backends.base.signature import Depth, Signature, any_of

_EXIT_CODE = r"(?i:exit[ _]?code|exit status|return ?code|exited with(?: code| status)?|failed with(?: code)?) *[:=]? *"
_FATAL_SIGNALS = "SIG(?:SEGV|ABRT|BUS|ILL|FPE)"

SIGNATURES = (
    Signature(
        Outcome.HOST_OOM,
        any_of(
            r"(?i:out of memory): Kill(?:ed)? process|invoked oom-killer|\boom[-_]kill(?::| event)",
            r"std::bad_alloc|[Cc]annot allocate memory(?:$|[^ ]| [^i])|LLVM ERROR: out of memory",
            r"virtual memory exhausted|Killed signal terminated program|out of memory allocating \d+ bytes",
            r"DefaultCPUAllocator: (?:can't allocate|not enough) memory|_ArrayMemoryError: ",
            r"memory allocation of \d+ bytes failed",
            r"killed due to the node running low on memory|killed due to memory pressure|(?i:out of host memory)",
            r"paging file is too small",
        ),
        figures=sizes(
            r"tried to allocate SIZE|Unable to allocate SIZE|allocation of SIZE|allocating SIZE", "anon-rss:SIZE"
        ),
    ),
    Signature(Outcome.HOST_OOM, r"\bMemoryError(?:$|: *$|: Unable to allocate|: (?i:out of memory))"),
    Signature(
        Outcome.HOST_OOM,
        any_of(
            r"(?:^|\]:? |\) |: |Z |\d +)Killed(?: *$|: 9|  )",
            rf"{_EXIT_CODE}(?:-9|137)\b|(?:died with|by|[Ss]ignal:?) [<(]?(?:Signals\.)?SIGKILL|[Ss]ignal:? 9\b",
        ),
        "the process was killed, most likely because RAM ran out (`dmesg` would say): use a smaller batch_size or "
        "dtype, add RAM, or raise the container's memory limit",
        Depth.WRAPPER,
        generic=True,
    ),
    Signature(
        Outcome.DEVICE_BUSY,
        any_of(
            r"(?:/dev/|(?i:device|open).*: ).*Device or resource busy",
            r"(?i:\b(?:device|[GHNTX]PU)(?: \d+)? (?:is )?(?:busy\b|already in use|in use by another))",
        ),
    ),
    Signature(Outcome.DEVICE_BUSY, r"Device or resource busy(?: *$|: '/dev/)", depth=Depth.SYMPTOM),
    Signature(
        Outcome.DEVICE_BUSY,
        r"[Aa]ddress already in use|EADDRINUSE",
        "another process holds the port, probably an earlier run: end it, or use another port",
        Depth.SYMPTOM,
    ),
    Signature(
        Outcome.UNSUPPORTED,
        any_of(
            r"Unknown command line argument|for the --?\S+ option: ",
            r"(?i:unrecognized (?:command.line )?(?:option|argument))",
            r"error: (?:argument \S+: invalid|unknown (?:argument|option))|(?i:unknown option:? -)|invalid option -- ",
            r"error: the following arguments are required",
        ),
        "the tool does not take this flag or value: correct it, or drop it",
    ),
    Signature(
        Outcome.UNSUPPORTED,
        any_of(
            r"\bNotImplementedError\b",
            r"(?i:\bunsupported (?:op|operator|operation|dtype|data ?type|element type|model type|architecture)s?\b)",
            r"(?i:error)\b.*\b(?:is|are) (?:currently )?(?:not (?:yet |currently )?|un)supported\b",
            r"(?i:error)\b.*\bdoes not support\b",
        ),
        depth=Depth.SYMPTOM,
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"No space left on device|Disk quota exceeded",
        "free some disk space, or move the caches (TUNER_HOME, HF_HOME) to a larger disk. In a container, check "
        "/dev/shm too (--shm-size)",
        blame=Blame.MACHINE,
    ),
    Signature(
        Outcome.ENVIRONMENT,
        any_of(
            r"error while loading shared libraries|symbol lookup error|version `(?:GLIBC|GLIBCXX|CXXABI)_.*not found",
            r"(?:Error|ERROR|error).*(?:cannot open shared object file|undefined symbol: \S+$)",
        ),
        "a library is missing or of another version: install it, or load the toolchain's environment (LD_LIBRARY_PATH)",
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"/dev/\S+ Permission denied|Permission denied: '/dev/",
        "check that the device exists, and that this user may use it",
        blame=Blame.DEVICE,
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"^cannot start \S+: |bad interpreter|Exec format error",
        "check that the program exists, and that this user may run it",
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"GatedRepoError|Cannot access gated repo|RepositoryNotFoundError",
        "check the model's name, and set HF_TOKEN to a token that may read it",
        blame=Blame.MACHINE,
    ),
    Signature(
        Outcome.ENVIRONMENT,
        any_of(
            r"\b(?:ModuleNotFound|Import)Error: |: No module named |cannot open shared object file",
            r"exit status 0xc0000135",  # Windows: a DLL is missing
            r": command not found|sh: \d+: \S+: not found$|can't open file '[^']+\.py'",
        ),
        "install the missing module or program; `backend.python` chooses the interpreter",
        Depth.SYMPTOM,
    ),
    Signature(
        Outcome.CRASH,
        any_of(
            r"Assertion [`'].*' failed|UNREACHABLE executed|PLEASE submit a bug report|(?i:internal compiler error)",
            r"INTERNAL ASSERT FAILED|GGML_ASSERT|\bCheck failed: |panicked at |ERROR: AddressSanitizer",
            r"double free or corruption|(?:free|malloc|munmap_chunk)\(\): (?:invalid|corrupted|double|unaligned)",
            r"stack smashing detected|corrupted (?:size vs|double-linked)",
        ),
        depth=Depth.SYMPTOM,
    ),
    Signature(
        Outcome.CRASH,
        r"Bus error|Signals\.SIGBUS|\(SIGBUS\)",
        "in a container this usually means that /dev/shm is full: raise Docker's --shm-size, or mount a larger "
        "/dev/shm in the pod. Otherwise a mapped file was cut short",
        Depth.WRAPPER,
    ),
    Signature(
        Outcome.CRASH,
        r"Illegal instruction|Signals\.SIGILL|\(SIGILL\)",
        "the program was built for instructions that this CPU lacks, such as AVX-512: build it for this machine",
        Depth.WRAPPER,
    ),
    Signature(
        Outcome.CRASH,
        any_of(
            r"Segmentation fault|Floating point exception|Fatal Python error: Aborted",
            r"\bAborted(?: +\(core dumped\)| *$)|terminate called |segfault at |^Stack dump",
            rf"{_EXIT_CODE}(?:-6|-11|134|139)\b|(?:died with|by|[Ss]ignal:?) [<(]?(?:Signals\.)?{_FATAL_SIGNALS}",
            r"exit status 0xc0000(?:005|409)",  # Windows: an access violation or an abort
            rf"\d \({_FATAL_SIGNALS}\)|{_FATAL_SIGNALS} (?:\(|received)",
        ),
        depth=Depth.WRAPPER,
    ),
    Signature(
        Outcome.COMPILE_ERROR,
        r":\d+:\d+: (?:fatal )?error: |\.(?:cu|cpp|cc|c|h)\(\d+\): error|undefined reference to |LLVM ERROR: ",
        depth=Depth.SYMPTOM,
    ),
    Signature(Outcome.COMPILE_ERROR, r"[Cc]ompilation failed|(?i:failed to compile)\b", depth=Depth.WRAPPER),
    Signature(
        Outcome.TIMEOUT,
        any_of(
            r"\bTimeout(?:Error|Expired)(?::|$)|DEADLINE_EXCEEDED|DUE TO TIME LIMIT",
            r"(?i:timed out (?:after|waiting)|(?:error|fatal)\b.*\btimed out\b)",
        ),
        depth=Depth.SYMPTOM,
    ),
)
