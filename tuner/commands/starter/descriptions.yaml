# What an editor shows beside each key of a study file, by the class that defines it.
StudyDefinition:
  name: "Letters, digits and . _ + -. Default: from the model and the device."
  model: A Hub id, a folder with safetensors, or a config.json.
  device: "A device, an instance, or {name: inf2, count: 2}. Default: cpu."
  backend: "A name, or a section with its name and options. Default: the device's."
  workload: One request, or a mix of them. Speed is measured on it.
  limits: What a config must keep to win.
  quality: How perplexity is measured.
  space: "The knobs that vary; the others keep their defaults. Default: the backend's recommended space."
  rules: Expressions over the knobs that every proposal must keep, such as batch_size * tp_degree <= 64.
  baseline: "The knobs of trial 0: what you run today. Default: the backend's defaults."
  budget: "Trials and time, whichever ends first. Default: 24 trials."
  timeouts: "For each process. Default: the backend's."
  sampler: "What proposes configs: a name, or {name: ..., option: value} for any Optuna sampler class. Default: frugal."
  confirmation: How the winner is measured again.
  seed: "For the sampler. Default: 0."
BackendSection:
  python: The interpreter that has the vendor's packages.
DeviceSection:
  count: How many the study may use.
  memory: What each can use; needed for a device that the catalog lacks.
  price: What one device costs to rent, in any currency, such as 2.50/h.
Workload:
  trace: A file of real requests, to use in place of one shape or a mix.
  rate: "The load to be served, such as 2/s or 120/min. Default: the busiest minute of a timed trace."
  shared_prefix_tokens: The tokens at the start of the prompt that all requests share. A trace brings its own.
  requests: A mix of requests.
  max_context: "The tokens that a sequence may reach; memory is proved at this length. Default: the longest request."
Request:
  input_tokens: "The length of the prompt. Default: 128."
  output_tokens: "Tokens generated for it. Default: 64."
  weight: "Its share of a mix. Default: 1."
Limits:
  memory: "The peak on each device. Default: what the device can use."
  leave_room_for_server: "Keep what the export's server needs out of `memory`, where it shares it. Default: true."
  time_to_first_token: The longest wait for a request's first token. In a served study it includes queueing.
  time_per_output_token: The longest mean time between the tokens of a request.
  attainment: "The share of requests that must keep every latency limit. Default: 95%."
  perplexity_increase: "Over the unquantized model's; null lifts the limit. Default: 5%."
  output_difference: "From the first config that ran, where the backend gives outputs. Default: 2%."
Quality:
  text: A UTF-8 file that resembles your traffic.
  tokens: "How many of its tokens to use. Default: 1024."
  reference_perplexity: The unquantized model's, if you know it.
Budget:
  trials: Summed over resumes. Screened trials are free.
  time: Summed over resumes.
Timeouts:
  compile: How long one build step may take.
  run: How long one measurement may take.
  start: How long a server may take to start.
ConfirmationSection:
  rounds: "0 turns confirmation off. Default: 3."
TraceSource:
  file: The trace's path, relative to the study file.
  time: The field of the arrival times. Dots lead into objects; `none` leaves the times out.
  time_unit: The unit of times that are plain numbers.
  input_tokens: The field of the prompt's tokens, such as usage.input.
  output_tokens: The field of the reply's tokens.
  session: The field that is equal within a conversation.
