// p: gain, loss, beta. columns: choice, outcome. Options are shown in fixed pairs.
real subject_log_lik(vector p, array[,] int columns, int skip, int T) {
  array[6] real q = rep_array(0.5, 6);
  array[6] int partner = {2, 1, 4, 3, 6, 5};
  real kept = 1 - p[2];
  vector[T] lead;
  for (t in 1:T) {
    int c = columns[1, skip + t] + 1;
    lead[t] = q[c] - q[partner[c]];
    if (columns[2, skip + t]) q[c] = fma(p[1], 1 - q[c], q[c]);
    else q[c] *= kept;
  }
  return bernoulli_logit_lpmf(1 | p[3] * lead);
}
