# Probabilistic selection (Jahfari et al.; doi:10.1093/cercor/bhz218), CC0.
# Download https://openneuro.org/datasets/ds002543 to data/ds002543; the images are not needed.
#   dmpy run --configfile config/ds002543/config.yaml
data:
  path: data/ds002543
  task: RLlearningphase
  prepare: config/ds002543/prepare.py:tidy
  columns: {choice: Choice, outcome: Balance}
  recode:
    choice: {A: 0, B: 1, C: 2, D: 3, E: 4, F: 5}
    outcome: {1: 1, -1: 0, 0: null}
reset_on: []
models:
  one_rate: config/ds002543/models.py:one_rate
  two_rates: config/ds002543/models.py:two_rates
fit: {individual: mcmc, hierarchical: mcmc}
seed: 1
regressors:
  model: best
  events:
    feedback: {onset: Feedback_Onset, duration: Feedback_duration, modulators: [pe]}
