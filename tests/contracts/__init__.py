"""Holds our workers and stand-ins against the vendors' real source, which is read and never imported.

Workers are tested on stand-ins, which refuse what they do not define. So if a stand-in defines nothing that the real
package lacks, a worker uses nothing that it lacks.

Wheels are downloaded, and not installed. VLLM_SOURCE, OPTIMUM_NEURON_SOURCE, OPTIMUM_HABANA_SOURCE,
NEURAL_COMPRESSOR_SOURCE and IPEX_LLM_SOURCE name a checkout to read instead. What has no wheel is skipped without its
variable:

    Variable                    Checked with
    VLLM_GAUDI_SOURCE           vllm-gaudi 091bbad
    VLLM_QAIC_SOURCE            vllm-qaic dc7351f
    NEURON_SDK_SOURCE           the documents of Neuron SDK 2.32
    NEURONX_DISTRIBUTED_SOURCE
    QEFFICIENT_SOURCE           the branch release/v1.22.0
    GAUDI_BRIDGE_SOURCE         `python_packages` of gaudi-pytorch-bridge 1.19; optimum-habana 1.21 goes with 1.24

`neuronx-cc`, `neuron-ls`, `qaic-compile`, `qaic-util` and both runtimes are known only from documents and public logs.
With TUNER_TEST_VLLM_PYTHON set to an interpreter that has vLLM's CPU build,
`pytest tests/compile_backends/vllm -k real` runs a real trial.
"""
