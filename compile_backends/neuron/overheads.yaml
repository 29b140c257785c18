# On one core. The two dumps were taken as memory ran out, so the need was at least that.
dma_rings:
  likely: 2.5GiB
  high: 7.2GiB
  source: >-
    6.518 GiB in https://github.com/aws-neuron/transformers-neuronx/issues/49 (the high end is 10% more), 1.471 GiB in
    issue 92, and about 2.5 GiB left over in issue 45. Compilers since 2.15 can make descriptors on the fly, without rings.
code:
  low: 96MiB
  likely: 234MiB
  high: 512MiB
  source: 234 and 482 MiB in the same two dumps; AWS's device-memory guide gives 96 MB for each core at least.
collectives:
  likely: 367MiB
  high: 576MiB
  source: 518 and 367 MiB in the same two dumps.
