"""Submit a job to Slurm or Kubernetes for each run that waits."""
