"""The executor that runs each job as a Ray Tune trial, on this machine or on a cluster."""
