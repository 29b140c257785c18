"""A sampler for budgets of tens of trials. `FrugalSampler` plugs it into Optuna.

The next config is the untried, legal one with the most expected gain for its cost. In a study:

- Prior: A roofline from the backend's memory profile and the device's bandwidth and FLOPS. Without a profile, the first
  six trials are spread out
- Objective: A Gaussian process learns how the square root of the objective departs from the prior. It has an
  exponential kernel with a fitted weight for each feature of a knob: its place on a log scale, its identity, and
  whether it is a power of two. Its uncertainty is doubled, and close calls go to powers of two
- Limits: One model for each limit gives the chance of keeping it. Memory starts from the estimate, and is as sure as
  its range. Latency starts from the roofline, and quality from earlier trials with the same number formats. An unscored
  4-bit format gets even odds
- Cost: The time of a run, plus that of each build step that is not cached. Under a budget of trials, every trial also
  costs half a build step, since it uses up a turn. The gain is divided by the fourth root of the cost: a build serves
  later trials too
- Running and failed trials: They count as measured at their predicted value, so the next proposal goes elsewhere. There
  is no model of the chance of failing: where whole regions fail it kept the search from the edge, where the best
  configs lie
- Candidates: 200 random legal configs and up to 300 neighbours of the best. The models see at most 128 trials: the best
  and the latest

A baseline outside the space does not inform these models, which would blame its slowness on the values that it shares
with the space. A trial that was cut short counts at its bound. One that failed the quality gate says nothing about
speed.

The study ends early when no config is left. Up to 20,000 combinations that is checked one by one. In a larger space it
means that 2,000 draws and the neighbours of the trials held none, and that the smallest config that can be found is
tried or too big.
"""

from tuner.sampler.hooks import Hooks
from tuner.sampler.optuna_sampler import FrugalSampler, SpaceExhaustedError

__all__ = ["FrugalSampler", "Hooks", "SpaceExhaustedError"]
