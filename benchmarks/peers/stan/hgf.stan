// p: omega2, omega3, beta. columns: choice, outcome.
real subject_log_lik(vector p, array[,] int columns, int skip, int T) {
  real mu2 = 0;
  real sigma2 = 1;
  real mu3 = 1;
  real sigma3 = 1;
  real theta = exp(p[2]);
  vector[T] belief;
  for (t in 1:T) {
    real expected = inv_logit(mu2);
    real volatility = exp(mu3 + p[1]);
    real precision = inv(sigma2 + volatility);
    real share = volatility * precision;
    real half_share = 0.5 * share;
    belief[t] = mu2;
    sigma2 = inv(fma(expected, 1 - expected, precision));
    real change = sigma2 * (columns[2, skip + t] - expected);
    real surprise = fma(fma(change, change, sigma2), precision, -1);
    sigma3 = inv(fma(half_share, fma(fma(2, share, -1), surprise, share), inv(sigma3 + theta)));
    mu2 += change;
    mu3 = fma(sigma3 * half_share, surprise, mu3);
  }
  return bernoulli_logit_lpmf(columns[1, skip + 1:skip + T] | p[3] * belief);
}
