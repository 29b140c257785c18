# What an editor shows beside each key of a study file, by the class that defines it.
# `make docs` copies these into the manual.
StudyDefinition:
  name: "Letters, digits and `._+-`; never reused. Default: from the model and the device."
  model: A Hub id (`org/name` or `org/name@revision`), a folder with safetensors, a GGUF file, or a `config.json`.
  device: "A device, an instance, or a section. Default: `cpu`."
  backend: "A name, or a section with `name` and options. Default: the device's."
  workload: The requests on which speed is measured.
  limits: What a config must meet to win.
  quality: How quality is checked. `off` lifts every check.
  space: "The knobs that vary; the others keep their defaults. Default: the backend's recommended space."
  rules: Expressions over the knobs that every config must satisfy.
  baseline: "The knobs that you run today, measured as trial 0. It may lie outside the space. Default: the backend's usual settings."
  budget: "`trials` and `time`, whichever ends first, summed over resumes. Default: 24 trials."
  timeouts: "`compile` and `run` for each process, and `start` for a server. Default: the backend's."
  sampler: "What proposes configs: `frugal` (the default), `tpe`, `random`, `grid`, or an Optuna sampler class."
  confirmation: "`rounds` in which the winner is measured again. Default: 3; 0 turns it off."
  seed: "For the sampler, and a served study's requests. Default: 0."
BackendSection:
  python: The interpreter that has the vendor's packages.
DeviceSection:
  count: "How many the study may use. Default: the largest `tp_degree`."
  price: The rent of one device, even within an instance, in any currency, such as `2.50/h` or `0.04 EUR/min`.
  memory: What a program can use on each. Required outside the catalog.
  family: "`cpu`, `amd`, `nvidia`, `neuron`, `qaic`, `gaudi`, `arc` or the default, `other`. It decides which backends apply."
  architecture: The compiler's target, such as `sm_86` or `gfx942`. Required with a family.
  backend: "Its default backend. Default: that of similar devices."
  bandwidth: Bytes a second, such as `696GB`, for predictions of speed.
  flops: Dense 16-bit operations a second, such as `150e12`.
  flops_8bit: "The same for 8 bits. Default: twice `flops`."
  interconnect: "What one device sends to the others each second. Default: 32GB, as on PCIe 4.0."
  cores: The largest `num_cores` on a Cloud AI 100.
  dtypes: The formats that it multiplies.
  tp_degrees: The legal values of `tp_degree`.
  max_allocation: The largest single buffer, for `pytorch`.
  sources: Where these figures come from.
Workload:
  requests: A mix of requests, each with its lengths and `weight`.
  trace: A log of real requests, in place of lengths or a mix.
  rate: "The load to serve, such as `2/s` or `120/min`. Default: a trace's busiest minute."
  routing: "How the balancer chooses a replica: `random` as a Kubernetes Service does, `least_loaded`, or `sticky` for each conversation."
  shared_prefix_tokens: The tokens that start every prompt. Needs a `rate`; a trace brings its own.
  max_context: "The tokens that a sequence may reach; memory is proved at this length. Default: the longest request."
RequestLengths:
  input_tokens: "The prompt's length. Default: 128."
  output_tokens: "The reply's length. Default: 64."
  weight: "A request's share of a mix. Default: 1."
Limits:
  memory: "The peak on each device. On `cpu` it is the whole process's, and a run that passes it is stopped. Default and maximum: the device's memory."
  leave_room_for_server: "On `cpu`, keep part of `memory` for the export's server. Default: true."
  time_to_first_token: In a served study, for each request, queueing included; otherwise at the 95th percentile.
  time_per_output_token: The same, for the mean time between a request's tokens.
  attainment: "In a served study, the share of requests that must meet both latency limits. Default: 95%."
  perplexity_increase: "Over the unquantized model's; null lifts the limit. Default: 5%."
  output_difference: "For `iree-module`, how far outputs may be from the reference's; null lifts the limit. Default: 2%."
  divergence: "The mean KL divergence from the reference's replies, in nats a token. Null lifts it, and with it the checks of agreement and of tool calls. Default: 0.03."
  score_drop: "How far the score of `quality.command` may fall below the baseline's. Default: 1%."
Quality:
  prompts: "Requests in any form of a trace, on which replies are compared. Default: the trace's own, else ours."
  command: 'Your own test of a running server, such as `[python, my_eval.py, "{url}"]`. It prints `{"score": 0.87}`.'
  enabled: "`quality: off` is short for false."
  text: "A UTF-8 or UTF-16 file that resembles your traffic. Default: about 850 tokens of English prose and code."
  tokens: "How many of its tokens to use, in windows of 512. Default: 1024."
  reference_perplexity: The unquantized model's perplexity on those windows, if you know it.
Budget:
  trials: Summed over resumes. Screened trials are free.
  time: A cap on the whole study, confirmation included, summed over resumes.
Timeouts:
  compile: How long one build step may take.
  run: How long one measurement may take.
  start: How long a server may take to start.
  quality: "How long the prompts of `quality` may take, and then its `command`. Default: as for `run`, and 30 minutes."
ConfirmationSection:
  rounds: "0 turns confirmation off. Default: 3."
TraceSource:
  file: The trace's path, relative to the study file.
  time: The field of the arrival times; `none` leaves them out.
  time_unit: "For times that are numbers: `s`, `ms`, `us`, `ns`, or `d` for a spreadsheet's days."
  input_tokens: The field of the prompt's tokens, or a sum such as `fresh + cached`.
  output_tokens: The same, for the reply.
  session: The field that is equal within a conversation. In sizing, each turn waits for the reply before it.
  send: "`logged`, or `text` to send each prompt as a bare completion. By default `logged`, except for the chats of a model without a chat template."
