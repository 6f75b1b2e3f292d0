# Jobs run in the Python that runs Snakemake, since its dmpy-core planned them: environment.yml
# at the root describes that one. Beyond it they need only a shell.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - bash
