"""PBS Pro, OpenPBS and Torque: the accounting log and qstat's JSON."""
