# Reversal learning after COVID-19 (Figueroa-Vargas et al.; OpenNeuro ds005364), CC0.
# Download https://openneuro.org/datasets/ds005364 to data/ds005364; the images are not needed.
#   dmpy run --configfile config/ds005364/config.yaml
data:
  path: data/ds005364
  missing: [-99]
  join:
    by: nt
    event: value
    events: {options: 10, feedback: [30, 31]}
  columns:
    choice: Resp
    outcome: feedback_F  # missing where no feedback was shown
    covid: COVID
    probability_0: prob  # of a win on the left
    probability_1: prob
  recode:
    choice: {1: 0, 2: 1, 3: null}  # 3 is not documented, so it counts as a miss
    covid: {0: control, 1: covid}
    probability_1: {0.15: 0.85, 0.25: 0.75, 0.75: 0.25, 0.85: 0.15}
  exclude:
    - {subject: sub-049, reason: Its file has no feedback rows.}

models:
  one_rate: delta_rule
  two_rates: delta_rule_two_rates
  counterfactual: delta_rule_counterfactual
  choice_kernel: delta_rule_choice_kernel

fit: {individual: mcmc, hierarchical: mcmc}
effects: {alpha: covid, alpha_pos: covid, alpha_neg: covid}

task: {name: column_bandit, probabilities: [probability_0, probability_1]}
checks: true
recovery: {replicates: 5}
seed: 1

regressors:
  model: best
  events:
    options: {onset: options_onset, duration: options_duration}
    feedback: {onset: feedback_onset, duration: feedback_duration, modulators: [pe]}
