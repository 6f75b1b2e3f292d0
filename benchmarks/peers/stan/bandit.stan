// p: alpha, beta. columns: choice, outcome.
real subject_log_lik(vector p, array[,] int columns, int skip, int T) {
  array[2] real q = {0.5, 0.5};
  vector[T] lead;
  for (t in 1:T) {
    int c = columns[1, skip + t] + 1;
    lead[t] = q[c] - q[3 - c];
    q[c] = fma(p[1], columns[2, skip + t] - q[c], q[c]);
  }
  return bernoulli_logit_lpmf(1 | p[2] * lead);
}
