"""What `catsweep doctor` tries on a device: a small model, in every mode and in a plain loop."""
