# Loaded by itself, beside any other profile.
scheduler: greedy
keep-going: true
rerun-incomplete: true
