# The libraries that jobs use with `--sdm conda`, as in requirements.lock. The code of dmpy-core
# comes from the installation that runs Snakemake, since the keys are hashes of that code.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - pip:
      - arviz==1.3.0
      - formulaic==1.2.2
      - h5netcdf==1.9.0
      - h5py==3.16.0
      - jinja2==3.1.6
      - lazy-loader==0.6
      - llvmlite==0.50.0
      - markupsafe==3.0.4
      - matplotlib==3.11.2
      - natsort==8.4.0
      - numba==0.68.1
      - numpy==2.5.5
      - nutpie==0.16.11
      - pandas==3.1.2
      - platformdirs==4.16.0
      - pyarrow==27.0.0
      - pydantic==2.14.4
      - pymc==6.5.1
      - pytensor==3.4.1
      - python-calamine==0.12.0
      - pyyaml==6.0.5
      - rich==15.0.0
      - scipy==1.18.1
      - seaborn==0.13.2
      - xarray==2026.12.0
