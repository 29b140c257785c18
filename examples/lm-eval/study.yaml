# Holds each config to its score on a task of your own, as lm-evaluation-harness measures it.
# First: pip install "lm_eval[api]"
name: lm-eval
model: HuggingFaceTB/SmolLM2-135M-Instruct
workload: {input_tokens: 96, output_tokens: 32}
quality:
  command: [python, score.py, "{url}", "{model}"]
limits:
  score_drop: 10%   # the task has only 16 questions, so one answer is several percent of the score
baseline: {weight_layout: panels}
space:
  dtype: [fp16, int8]
  weight_layout: panels
