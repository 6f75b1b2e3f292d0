data {
  int P, C, N;
  array[C, N] int columns;
  vector[P] low, high;
  array[P] int family;  // 0 is flat
  array[P, 2] real prior;
}
parameters {
  vector<lower=low, upper=high>[P] p;
}
model {
  for (k in 1:P) {
    if (family[k] == 1) p[k] ~ normal(prior[k, 1], prior[k, 2]);
    else if (family[k] == 2) p[k] ~ beta(prior[k, 1], prior[k, 2]);
    else if (family[k] == 3) p[k] ~ gamma(prior[k, 1], prior[k, 2]);
  }
  target += subject_log_lik(p, columns, 0, N);
}
