"""A whole study from one config: its settings, its plan of jobs, and the function of each job."""
