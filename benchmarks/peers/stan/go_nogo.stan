// p: noise, alpha, go_bias, pavlovian, reward, punishment. columns: choice, outcome, cue.
real subject_log_lik(vector p, array[,] int columns, int skip, int T) {
  array[4, 2] real q = rep_array(0.0, 4, 2);
  array[4] real v = rep_array(0.0, 4);
  array[3] real gained = {-p[2] * p[6], 0.0, p[2] * p[5]};
  real kept = 1 - p[2];
  vector[T] drive;
  for (t in 1:T) {
    int c = columns[1, skip + t] + 1;
    int o = columns[2, skip + t] + 2;
    int cue = columns[3, skip + t] + 1;
    drive[t] = fma(p[4], v[cue], q[cue, 2] - q[cue, 1] + p[3]);
    v[cue] = fma(kept, v[cue], gained[o]);
    q[cue, c] = fma(kept, q[cue, c], gained[o]);
  }
  return bernoulli_lpmf(columns[1, skip + 1:skip + T] | (1 - p[1]) * inv_logit(drive) + p[1] / 2);
}
