"""What every layer uses: the base of the config, whole files, threads and users' code."""
