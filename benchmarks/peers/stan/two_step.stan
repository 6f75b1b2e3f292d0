// p: alpha1, alpha2, beta1, beta2, weight, stickiness, trace.
// columns: choice1, outcome, state, choice2.
real subject_log_lik(vector p, array[,] int columns, int skip, int T) {
  array[2] real q1 = {0.0, 0.0};
  array[2, 2] real q2 = rep_array(0.0, 2, 2);
  array[2] real best = {0.0, 0.0};
  real planning = 0.4 * p[3] * p[5];
  real habit = p[3] * (1 - p[5]);
  array[3] real stick = {-p[3] * p[6], p[3] * p[6], 0.0};
  int last = 3;
  vector[T] first;
  vector[T] second;
  for (t in 1:T) {
    int c1 = columns[1, skip + t] + 1;
    int s = columns[3, skip + t] + 1;
    int c2 = columns[4, skip + t] + 1;
    real value = q2[s, c2];
    real pe = columns[2, skip + t] - value;
    first[t] = fma(planning, best[2] - best[1], fma(habit, q1[2] - q1[1], stick[last]));
    second[t] = value - q2[s, 3 - c2];
    q1[c1] = fma(p[1], fma(p[7], pe, value) - q1[c1], q1[c1]);
    q2[s, c2] = fma(p[2], pe, value);
    best[s] = fmax(q2[s, 1], q2[s, 2]);
    last = c1;
  }
  return bernoulli_logit_lpmf(columns[1, skip + 1:skip + T] | first)
         + bernoulli_logit_lpmf(1 | p[4] * second);
}
