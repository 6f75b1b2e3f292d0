usage:
  # dmpy-core must be installed beside Snakemake, as by environment.yml. Jobs can then run in
  # workflow/envs/dmpy.yaml.
  software-stack-deployment:
    conda: true
  report: true
