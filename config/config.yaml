# The example study, which is simulated. README.md beside this file describes every key.
# Paths are relative to the folder in which you run `dmpy`.
data:
  path: data/example/trials.tsv
  participants: data/example/participants.tsv

reset_on: [run]

models:
  one_rate: delta_rule
  two_rates: delta_rule_two_rates
  forgetting: delta_rule_forgetting
  pearce_hall: pearce_hall

fit: {individual: mcmc, hierarchical: mcmc}

effects: {alpha_neg: group}

seed: 1

regressors:
  model: best
  tr: 2
  events:
    choice: {onset: choice_onset, duration: response_time}
    feedback: {onset: feedback_onset, duration: 1, modulators: [pe]}
