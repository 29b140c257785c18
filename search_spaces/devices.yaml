# Every figure is for one device. A key that is left out is unknown, or sets no limit.
#   memory          what a program can use, not the size on the box
#   bandwidth       of that memory, each second
#   flops           dense 16-bit matrix arithmetic with 32-bit sums, each second
#   flops_8bit      dense 8-bit matrix arithmetic, where it is not twice `flops`
#   interconnect    what it sends to the other devices of its machine each second, by its link's nominal rate;
#                   left out for PCIe 4.0, and where no speed is predicted
#   dtypes          what its matrix units multiply; other formats can only be stored
#   max_allocation  the largest single buffer

# For each family, the backend of a study that names none.
default_backends: {cpu: iree, amd: vllm, nvidia: vllm, neuron: neuron, qaic: qaic, gaudi: vllm, arc: pytorch, other: command}

# The devices of a family that get another one. Each is a pattern that the name or the architecture holds.
default_backend_exceptions:
  neuron: {'trn[2-9]': vllm}
  arc: {'b\d\d(?!\d)': vllm}  # the Pro B-series, such as the B60, and not the B580

# The most devices that one machine holds, for the families where that is more than 8.
most_per_machine: {neuron: 64, qaic: 16}

devices:
  cpu:
    family: cpu
    architecture: host
    sources: ["memory: 90% of this machine's, or of its container's"]

  inf2: &neuron_core_v2
    family: neuron
    architecture: inf2
    memory: 16GiB
    bandwidth: 410GiB
    flops: 95e12
    dtypes: [fp32, bf16, fp16, fp8, int8]
    tp_degrees: [1, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24]
    sources:
      - &neuron "about-neuron/arch/neuron-hardware in https://github.com/aws-neuron/aws-neuron-sdk, divided among a chip's cores"
      - "tp_degrees: the runtime's message in https://github.com/huggingface/optimum-neuron/issues/619"
  trn1:
    <<: *neuron_core_v2
    architecture: trn1
    tp_degrees: [1, 2, 8, 16, 32]
  trn2:
    family: neuron
    architecture: trn2
    memory: 24GiB
    bandwidth: 725GB
    flops: 167e12
    dtypes: [fp32, bf16, fp16, fp8]
    sources: [*neuron]
  trn3:
    family: neuron
    architecture: trn3
    memory: 36GiB
    bandwidth: 1225GB
    flops: 168e12
    flops_8bit: 629e12
    dtypes: [fp32, bf16, fp16, fp8]
    sources: [*neuron]

  ai100-standard: &ai100
    family: qaic
    architecture: ai100
    memory: 15GiB
    bandwidth: 137GB
    flops: 110e12
    cores: 14
    dtypes: [fp16, int8]
    sources:
      - &qualcomm "Getting-Started/Architecture in https://github.com/quic/cloud-ai-sdk-pages"
      - "memory, cores: qaic-util's output in https://github.com/quic/cloud-ai-sdk/issues/5"
  ai100-pro: &ai100_pro
    <<: *ai100
    memory: 32GiB
    flops: 125e12
    cores: 16
    sources: [*qualcomm, "memory: qaic-util's output in the tutorials of https://github.com/quic/cloud-ai-sdk"]
  ai100-ultra:
    <<: *ai100_pro
    flops: 72.5e12

  gaudi2:
    family: gaudi
    architecture: gaudi2
    memory: 94.62GiB
    bandwidth: 2.45TB
    flops: 432e12
    interconnect: 262GB
    dtypes: [fp32, bf16, fp16, fp8]
    sources:
      - "memory: https://github.com/huggingface/optimum-habana/pull/1605"
      - &engineering "bandwidth, flops: compute/accelerator in https://github.com/stas00/ml-engineering"
  gaudi2d:
    family: gaudi
    architecture: gaudi2
    memory: 94.62GiB
    dtypes: [bf16, fp8]
    sources:
      - "dtypes: https://github.com/huggingface/optimum-habana/issues/1314"
      - "memory: taken to be Gaudi2's, which has the same 96 GB"
  gaudi3:
    family: gaudi
    architecture: gaudi3
    memory: 126.54GiB
    bandwidth: 3.7TB
    flops: 1678e12  # at the 1,600 MHz that the cards run at; the white paper's 1,835 needs 1,750 MHz
    flops_8bit: 1678e12
    interconnect: 525GB
    sources: ["memory: https://github.com/huggingface/optimum-habana/pull/1854", *engineering]

  arc-a770:
    family: arc
    architecture: xe-hpg
    memory: 15.91GiB
    bandwidth: 560GB
    flops: 131e12
    max_allocation: 4294967295B
    sources:
      - "memory, max_allocation: https://github.com/intel/intel-xpu-backend-for-triton/issues/7477, https://github.com/intel/intel-extension-for-pytorch/issues/325"
      - &press "bandwidth, flops: press coverage, not the maker's data sheet"
  arc-a750:
    family: arc
    architecture: xe-hpg
    memory: 8GiB
    bandwidth: 512GB
    flops: 115e12
    max_allocation: 4294967295B
    sources: ["memory: nominal; max_allocation: taken to be the A770's", *press]
  arc-b580:
    family: arc
    architecture: xe2-hpg
    memory: 12216MiB
    bandwidth: 456GB
    flops: 116e12
    max_allocation: 11605MiB
    sources: ["memory, max_allocation: the README of https://github.com/intel/xpumanager", *press]
  arc-pro-b60:
    family: arc
    architecture: xe2-hpg
    memory: 23256MiB
    bandwidth: 456GB
    flops: 98e12
    sources: ["memory: PyTorch's device properties in https://github.com/pytorch/pytorch/issues/176560", *press]

  mi300x:
    family: amd
    architecture: gfx942
    memory: 206141652992B
    bandwidth: 5.3TB
    flops: 1307e12
    interconnect: 448GB
    sources:
      - "memory: HIP's log in https://github.com/iree-org/iree/issues/19812"
      - *engineering
  mi325x:
    family: amd
    architecture: gfx942
    memory: 255.98GiB
    bandwidth: 6TB
    flops: 1307e12
    interconnect: 448GB
    sources: ["memory: PyTorch's message in https://github.com/vllm-project/vllm/issues/41962", *engineering]
  mi355x:
    family: amd
    architecture: gfx950
    memory: 287.98GiB
    bandwidth: 8TB
    flops: 2500e12
    interconnect: 538GB
    sources:
      - &logs "memory: the total capacity in PyTorch's out-of-memory message, as several public logs give it"
      - *engineering
  mi250x:  # one of the card's two dies
    family: amd
    architecture: gfx90a
    memory: 64GiB
    bandwidth: 1.64TB
    flops: 191e12
    interconnect: 100GB
    sources:
      - &rocm "memory (nominal): docs/reference/gpu-arch-specs.rst in https://github.com/ROCm/ROCm"
      - *engineering
  mi210: {family: amd, architecture: gfx90a, memory: 64GiB, sources: [*rocm]}
  rx-7900-xtx: {family: amd, architecture: gfx1100, memory: 24GiB, sources: [*rocm]}

  b200:
    family: nvidia
    architecture: sm_100
    memory: 178.35GiB
    bandwidth: 8TB
    flops: 2250e12
    interconnect: 900GB
    sources: [*logs, *engineering]
  h200:
    family: nvidia
    architecture: sm_90
    memory: 139.8GiB
    bandwidth: 4.8TB
    flops: 989e12
    interconnect: 450GB
    sources: [*logs, *engineering]
  h100:
    family: nvidia
    architecture: sm_90
    memory: 79.19GiB
    bandwidth: 3.35TB
    flops: 989e12
    interconnect: 450GB
    sources:
      - "memory: vLLM's logs in accuracy/results of https://github.com/llm-d-incubation/llm-d-planner"
      - *engineering
  a100-80gb:
    family: nvidia
    architecture: sm_80
    memory: 79.25GiB
    bandwidth: 2039GB
    flops: 312e12
    interconnect: 300GB
    sources:
      - "memory: PyTorch's message in https://github.com/levihsu/OOTDiffusion/issues/235"
      - &specs "bandwidth, flops: https://github.com/winston-zhang-orz/gpu-specs"
  a100-40gb:
    family: nvidia
    architecture: sm_80
    memory: 39.5GiB
    bandwidth: 1555GB
    flops: 312e12
    interconnect: 300GB
    sources: ["memory: PyTorch's message in https://github.com/TianheWu/CoSeR/issues/10", *specs]
  l40s:
    family: nvidia
    architecture: sm_89
    memory: 44.39GiB
    bandwidth: 864GB
    flops: 362e12
    sources: [*logs, *specs]
  l4: {family: nvidia, architecture: sm_89, memory: 22.03GiB, bandwidth: 300GB, flops: 121e12, sources: [*logs, *specs]}
  a10: {family: nvidia, architecture: sm_86, memory: 22.06GiB, bandwidth: 600GB, flops: 125e12, sources: [*logs, *specs]}
  a10g:
    family: nvidia
    architecture: sm_86
    memory: 22.06GiB
    bandwidth: 600GB
    flops: 70e12
    sources: [*logs, "bandwidth, flops: other projects' tables, not the maker's data sheet"]
  t4:
    family: nvidia
    architecture: sm_75
    memory: 14.75GiB
    bandwidth: 300GB
    flops: 65e12
    interconnect: 16GB
    dtypes: [fp32, fp16, int8]
    sources: ["memory: PyTorch's message in https://github.com/hpcaitech/Open-Sora/issues/697", *specs]
  rtx-5090:
    family: nvidia
    architecture: sm_120
    memory: 31.37GiB
    bandwidth: 1792GB
    flops: 209.5e12  # GeForce cards are twice as fast with 16-bit sums, which bf16 does not have
    flops_8bit: 838e12
    interconnect: 64GB
    sources:
      - "memory: PyTorch's message in https://github.com/Wan-Video/Wan2.1/issues/465"
      - &desktop "bandwidth: https://github.com/VladislavDuma/gpu_specs"
      - &geforce "flops: nanochat/common.py in https://github.com/karpathy/nanochat; flops_8bit: taken to be four times that"
  rtx-4090:
    family: nvidia
    architecture: sm_89
    memory: 23.52GiB
    bandwidth: 1008GB
    flops: 165e12
    flops_8bit: 661e12
    sources: ["memory: a start-up log of vLLM 0.32.0", *desktop, *geforce]
  rtx-3090:
    family: nvidia
    architecture: sm_86
    memory: 23.69GiB
    bandwidth: 936GB
    flops: 71e12
    flops_8bit: 284e12
    sources:
      - "memory: PyTorch's message in https://github.com/vllm-project/vllm/issues/2140"
      - "bandwidth: triteia/python/configs/gpus/specs.py in https://github.com/xiaozheyao/triteia"
      - *geforce

# Each cloud instance gives the name of its device, and how many it has.
instances:
  inf2.xlarge: [inf2, 2]
  inf2.8xlarge: [inf2, 2]
  inf2.24xlarge: [inf2, 12]
  inf2.48xlarge: [inf2, 24]
  trn1.2xlarge: [trn1, 2]
  trn1.32xlarge: [trn1, 32]
  trn2.48xlarge: [trn2, 64]
  dl2q.24xlarge: [ai100-standard, 8]
  g4dn.xlarge: [t4, 1]
  g5.xlarge: [a10g, 1]
  g6.xlarge: [l4, 1]
  g6e.xlarge: [l40s, 1]
  p4d.24xlarge: [a100-40gb, 8]
  p4de.24xlarge: [a100-80gb, 8]
  p5.48xlarge: [h100, 8]
  p5en.48xlarge: [h200, 8]
  p6-b200.48xlarge: [b200, 8]
