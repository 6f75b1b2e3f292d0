# Loaded by itself, beside any other profile.
scheduler: greedy
keep-going: true
rerun-incomplete: true
# Not `code`, which goes by the times of scripts. The keys hold hashes of the code that they call.
rerun-triggers: [mtime, params, input, software-env]
