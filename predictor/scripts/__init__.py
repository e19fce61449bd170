"""Job scripts and sbatch's options. `request.read_request` turns them into a job to score."""
