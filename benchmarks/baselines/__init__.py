"""What a researcher would write without catsweep: ordinary modules, a training loop, and stock Ray Tune."""
