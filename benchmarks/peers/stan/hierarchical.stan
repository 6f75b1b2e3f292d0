data {
  int P, S, C, N;
  array[S] int trials;
  array[C, N] int columns;
  vector[P] low, high, sd_prior;
  array[2] vector[P] mean_prior;
  array[P] int centred;
}
parameters {
  vector[P] mu;
  vector<lower=0>[P] sigma;
  array[P] vector[S] effect;
}
model {
  matrix[P, S] p;
  int last = 0;
  mu ~ normal(mean_prior[1], mean_prior[2]);
  sigma ~ normal(0, sd_prior);
  for (k in 1:P) {
    vector[S] x;
    if (centred[k]) {
      effect[k] ~ normal(mu[k], sigma[k]);
      x = effect[k];
    } else {
      effect[k] ~ std_normal();
      x = mu[k] + sigma[k] * effect[k];
    }
    if (is_inf(low[k])) p[k] = x';
    else if (is_inf(high[k])) p[k] = low[k] + exp(x)';
    else p[k] = low[k] + (high[k] - low[k]) * inv_logit(x)';
  }
  for (s in 1:S) {
    target += subject_log_lik(col(p, s), columns, last, trials[s]);
    last += trials[s];
  }
}
