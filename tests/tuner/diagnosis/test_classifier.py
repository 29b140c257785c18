import io
import tracemalloc

import pytest

from compile_backends.registry import all_signatures
from tuner.diagnosis.classifier import diagnose, diagnose_text
from tuner.diagnosis.matcher import BLOCK_BYTES

GIB, MIB = 1 << 30, 1 << 20
CUDA_OOM = "RuntimeError: CUDA out of memory. Tried to allocate 20.00 MiB"
LINES = {
    "device_oom": [
        CUDA_OOM,
        "RuntimeError: CUDA error: out of memory",
        "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "node:1:1 [0] include/alloc.h:102 NCCL WARN Cuda failure 'out of memory'",
        "alloc_buffer: allocating 96.00 MiB on device 0: cudaMalloc failed: out of memory",
        "pools.c:236: RESOURCE_EXHAUSTED; HIP driver error 'hipErrorOutOfMemory' (2): out of memory",
        "RuntimeError: Allocation is out of device memory on current platform.",
        "RuntimeError: Current platform can NOT allocate memory block with size larger than 4GB!",
        "RuntimeError: Native API failed. Native API returns: -5 (PI_ERROR_OUT_OF_RESOURCES)",
        "ERROR : [error][QKmdDevice][activate:#1172] Device 0 activate failed: Memory resource exhausted",
        "(Worker pid=7) RuntimeError: [Rank:0] FATAL ERROR :: MODULE:PT_DEVMEM Allocation failed for size::512 (0)MB",
        "  what():  nrt_execute status=4",
        "[ERROR] [NCC_EOOM001] Maximum peak HBM usage of 19GB exceeds HBM limit of 16GB",
        "ValueError: No available memory for the cache blocks. Try increasing `gpu_memory_utilization`",
        f"INFO launcher: worker 3 said {CUDA_OOM}",
    ],
    "host_oom": [
        "Killed",
        "run.sh: line 3: 4121 Killed                  python compile.py",
        "[8123.4] Out of memory: Killed process 4121 (python) total-vm:91234kB",
        "slurmstepd: error: Detected 1 oom-kill event(s) in StepId=1.batch",
        "MemoryError",
        "  what():  std::bad_alloc",
        "OSError: [Errno 12] Cannot allocate memory",
        "RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate 1024 bytes",
        "c++: fatal error: Killed signal terminated program cc1plus",
        "[F137] neuronx-cc was forcibly killed - This most commonly occurs due to insufficient system memory.",
        "RuntimeError: Compilation failed!\nCompiler exitcode: -9",
        "subprocess.CalledProcessError: Command '['cc']' died with <Signals.SIGKILL: 9>.",
    ],
    "device_busy": [
        "ERROR   NRT:nrt_allocate_neuron_cores   NeuronCore(s) not available - Requested:nc0-nc1 Available:0",
        "RuntimeError: synStatus=26 [Generic failure] Device acquire failed.",
        "CUDA error: CUDA-capable device(s) is/are busy or unavailable",
        "OSError: [Errno 16] Device or resource busy: '/dev/accel0'",
        "ValueError: Free memory on device (3.1/79.19 GiB) on startup is less than desired GPU memory utilization",
    ],
    "unsupported": [
        "RuntimeError: synNodeCreateWithId failed for node: batch_gemm with synStatus 26 [Generic failure]. .",
        'invalid_kernel("uses-fp64-math")',
        "RuntimeError: \"addmm_impl_cpu_\" not implemented for 'Half'",
        "<unknown>:0: error: cannot be converted to LLVM IR: missing `LLVMTranslationDialectInterface` registration",
        "ValueError: Total number of attention heads (9) must be divisible by tensor parallel size (2).",
        "iree-compile: for the --iree-opt-level option: 'O9' value not a valid optimization level",
        "cc: error: unrecognized command-line option '-fwarp'",
        "Invalid option -made-up. Use -h, -help, or --help for list of options.",
    ],
    "environment": [
        "Failed compilation with ['neuronx-cc']: walrus_driver: error while loading shared libraries: x.so",
        "ImportError: libcudart.so.12: cannot open shared object file: No such file or directory",
        "ModuleNotFoundError: No module named 'optimum'",
        "build.sh: line 2: qaic-exec: command not found",
        "AssertionError: Torch not compiled with XPU enabled",
        "RuntimeError: could not create a primitive",
        "RuntimeError: Found no NVIDIA driver on your system.",
        "ERROR   NRT:nrt_init   Unable to determine Neuron Driver version.",
        "INVALID_ARGUMENT; bytecode version mismatch; runtime supports 15.0, module has 16.0",
        "Invalid option -retained-state. Use -h, -help, or --help for list of options.",
        "OSError: [Errno 28] No space left on device",
    ],
    "compile_error": [
        "Failed compilation with ['neuronx-cc']: Too many instructions after unroll for function sg0000 !",
        "a.mlir:3:15: error: 'func.func' op uses 286720 bytes of shared memory; exceeded the limit of 65536 bytes",
        "[rank0]: RuntimeError: Graph compile failed. synStatus=synStatus 26 [Generic failure]",
        "kernel.c:4:1: error: expected ';' before '}' token",
        "QAICException:Unable to AddNodesToGraphFromModel",
    ],
    "crash": [
        "Segmentation fault (core dumped)",
        "iree-compile: SmallVector.h:291: T at(size_t): Assertion `idx < size()' failed.",
        "RuntimeError: CUDA error: an illegal memory access was encountered",
        "Memory access fault by GPU node-2 (Agent handle: 0x1) on address 0x7f00. Reason: Unknown.",
        "RuntimeError: level_zero backend failed with error: 20 (UR_RESULT_ERROR_DEVICE_LOST)",
        "Failed compilation with ['neuronx-cc']: Allocated memory out of bound",
    ],
    "timeout": [
        "[rank0]:[E ProcessGroupNCCL.cpp:563] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=1)",
        "subprocess.TimeoutExpired: Command '['cc']' timed out after 600 seconds",
        "RuntimeError: nrt_execute status=5",
    ],
    None: [
        "",
        "Loaded 30 layers in 2.1 s; 0 errors, timeout=600, oom_score_adj=0",
        "RuntimeError: Generic failure, synStatus 26",
        "RuntimeError: Initialization Exception: in object: ExecObjFailed to create ExecObj",
        "MemoryError: Failed to setData",
        "ValueError: shapes (2,) and (3,) not aligned",
        "    except torch.cuda.OutOfMemoryError:",
        '    raise RuntimeError("CUDA out of memory")',
        "$ python bench.py --on-error 'Segmentation fault'",
        "WARNING: CUDA out of memory while profiling",
        "CUDA out of memory, retrying with batch 4",
        "Lowering the batch to avoid CUDA out of memory errors",
        "INFO: no Segmentation fault was seen",
        "UserWarning: Failed to load image Python extension: libc10.so: cannot open shared object file",
        "2024-01-01 10:00:00: W dso_loader.cc:64] dlerror: libcudart.so.11.0: cannot open shared object file",
        "ERROR: ld.so: object 'x.so' from LD_PRELOAD cannot be preloaded (cannot open shared object file): ignored.",
        "Timeout waiting for RX (waited 120 sec) - retrying",
        "Killed 3 idle workers",
        "a.mlir:1:1: warning: unsupported op will be expanded",
        "nrt_execute status=40",
    ],
}


def explain(text, options=()):
    return diagnose_text(text, all_signatures(), options)


@pytest.mark.parametrize(("kind", "line"), [(kind, line) for kind, lines in LINES.items() for line in lines])
def test_kinds(kind, line):
    failure = explain(f"starting\n{line}\n")
    assert (failure and failure.kind) == kind
    assert not failure or (failure.advice and failure.evidence in line)


@pytest.mark.parametrize(
    "other",
    [
        "Aborted (core dumped)",
        "Killed",
        "[Rank 1] Watchdog caught collective operation timeout",
        "ModuleNotFoundError: No module named 'triton'",
        "WARNING: CUDA out of memory is near",
    ],
)
def test_the_cause_wins_wherever_it_stands(other):
    assert explain(f"{other}\n{CUDA_OOM}").evidence == explain(f"{CUDA_OOM}\n{other}").evidence == CUDA_OOM


def test_an_option_that_the_user_gave_never_blames_the_environment():
    assert explain("Invalid option -compile-only. Use -h", {"-compile-only"}).kind == "unsupported"


@pytest.mark.parametrize(
    ("flag", "correction"),
    [
        ("--iree-hip-target=gfx942", "--iree-hip-target is now called --iree-rocm-target"),
        ("--iree-cuda-targt=sm_80", "the closest flag is --iree-cuda-target"),
    ],
)
def test_a_refused_flag_is_corrected(flag, correction):
    failure = explain(f"iree-compile: Unknown command line argument '{flag}'.\nDid you mean '--iree-cuda-target=x'?")
    assert (failure.kind, failure.correction) == ("unsupported", correction)


NEURON_LIST = """ERROR  TDRV:dmem_alloc_internal  Failed to alloc DEVICE memory: 13743184
ERROR  TDRV:log_dev_mem  Failed to allocate 13.107MB (usage: dma rings) on ND 0:NC 1, current utilization:
    * total: 15.970GB
    * tensors: 8.216GB
    * dma rings: 6.518GB
ERROR  TDRV:log_dev_mem  Failed to allocate 1.000MB (usage: dma rings) on ND 0:NC 0, current utilization:
    * total: 1.000GB
Aborted (core dumped)"""


@pytest.mark.parametrize("padding", [0, BLOCK_BYTES - 200])
def test_neurons_list_is_read_also_across_blocks(padding):
    failure = explain("." * padding + "\n" + NEURON_LIST)
    assert failure.figures.parts == {"tensors": round(8.216 * GIB), "dma rings": round(6.518 * GIB)}
    assert failure.needed_bytes == round(15.970 * GIB) + round(13.107 * MIB)


def test_neurons_table_is_read_for_the_core_that_failed():
    def row(name, total, tensors):
        cells = [total, "0.000B", "0.000B", tensors, *["0.000B"] * 3, *["1.000MB"] * 4, *["0.000B"] * 3]
        return f"{name} | {' | '.join(cells)} |"

    heading = "ERROR TDRV:log_dev_mem Failed to allocate 4.000GB (alignment: none, usage: tensors) on ND 0:NC 5"
    rows = [row("ND 0 Overall", "23.0GB", "21.0GB"), row(r"\_NC 4", "2.0GB", "1.0GB"), row(r"\_NC 5", "21.0GB", "20GB")]
    failure = explain("\n".join([heading, *rows]))
    assert (failure.figures.parts["tensors"], failure.figures.parts["dma rings"]) == (20 * GIB, 4 * MIB)
    assert failure.needed_bytes == 25 * GIB


@pytest.mark.parametrize(
    ("line", "requested", "held", "free", "capacity"),
    [
        (
            "Allocation failed : Device memory : required :11820072960 | free :10387193856 | total :206141652992",
            *(11820072960, 195754459136, 10387193856, 206141652992),
        ),
        (
            "HIP out of memory. Tried to allocate 672.00 MiB. GPU 0 has a total capacity of 192.00 GiB of which "
            "0 bytes is free. Of the allocated memory 191.50 GiB is allocated by PyTorch",
            *(672 * MIB, 191.5 * GIB, 0, 192 * GIB),
        ),
        (
            "XPU out of memory. Tried to allocate 130.00 MiB (15.00 GiB total capacity; 11.00 GiB already allocated",
            *(130 * MIB, 11 * GIB, None, 15 * GIB),
        ),
        ("PT_DEVMEM Allocation failed for size::234881024 (224)MB", 224 * MIB, None, None, None),
    ],
)
def test_figures(line, requested, held, free, capacity):
    failure = explain(line)
    found = failure.figures
    assert (found.requested_bytes, found.held_bytes) == (requested, held)
    assert (found.free_bytes, found.capacity_bytes) == (free, capacity)
    assert failure.needed_bytes == requested + (held or 0)


@pytest.mark.parametrize(
    "log",
    [
        b"\xff\xfe\x80\r\n\x1b[1;31mRuntimeError\x1b[0m: CUDA \x1b[1mout of memory. Tried to allocate 20.00 MiB\r\n",
        f" 50%|###\r{CUDA_OOM}\r".encode(),
        f"start\r\n{CUDA_OOM}\r\n".encode("utf-16"),
    ],
)
def test_dirty_logs(log):
    assert diagnose(io.BytesIO(log), all_signatures()).evidence == CUDA_OOM


def test_an_endless_line_takes_bounded_memory_and_gives_short_evidence():
    log, signatures = io.BytesIO(b"x" * (40 * BLOCK_BYTES - 20) + CUDA_OOM.encode() + b" y" * MIB), all_signatures()
    tracemalloc.start()
    failure = diagnose(log, signatures)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert CUDA_OOM in failure.evidence
    assert len(failure.evidence) <= 1200
    assert peak < 10 * MIB


def test_a_cause_is_found_amid_a_flood_of_its_look_alikes():
    flood = "".join(f"step {number}: CUDA out of memory, retrying\n" for number in range(5000))
    assert explain(f"{flood}{CUDA_OOM}\n{flood}").evidence == CUDA_OOM
