usage:
  # Jobs run in the environment of environment.yml, which also holds Snakemake.
  software-stack-deployment:
    conda: false
  report: true
