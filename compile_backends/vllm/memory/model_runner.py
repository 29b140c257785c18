"""What depends on which of its two model runners vLLM picks. The second took over between 0.25 and 0.29."""

from compile_backends.vllm.target import Target

# The first release with each change.
_COUNTS_GRAPHS = (0, 20)
_SECOND_FOR_DENSE_MODELS = (0, 25)
_COUNTS_GRAPHS_ON_AMD = (0, 26)
_SECOND_FOR_ALL = (0, 29)
_SECOND_PROFILES_SAMPLER = (0, 33)


def has_second_runner(target: Target) -> bool:
    is_dense = not (target.has_experts or target.shape.states)
    return target.is_gpu and target.release >= (_SECOND_FOR_DENSE_MODELS if is_dense else _SECOND_FOR_ALL)


def counts_graphs(target: Target) -> bool:
    """Whether the memory of the graphs is estimated and taken out of the pool. Otherwise it comes on top."""
    if target.family == "amd" and target.release < _COUNTS_GRAPHS_ON_AMD:
        return False
    return target.release >= (_SECOND_FOR_ALL if has_second_runner(target) else _COUNTS_GRAPHS)


def profiles_whole_sampler(target: Target) -> bool:
    """Whether the profiling pass samples with every option on. Otherwise it only computes the logits."""
    return not has_second_runner(target) or target.release >= _SECOND_PROFILES_SAMPLER
