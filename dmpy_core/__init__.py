"""From trial-by-trial behaviour to model comparisons and fMRI regressors."""
