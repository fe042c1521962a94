from catsweep.analysis import load
from catsweep.orchestrator import launch


def test_each_run_has_its_own_folder_and_only_those_written_in_stay(cluster, write, tmp_path):
    code = """
        import os, pathlib
        def train(config):
            found = len(os.listdir())
            if config["seed"] % 3 == 1:
                pathlib.Path("seed").write_text(str(config["seed"]))
                assert found or config["seed"] != 1
            return {"found": found}
    """
    write("f.py", code), write("s.yaml", "trainable: f.py:train\nseeds: 40")
    assert launch("s.yaml").failed == 1
    assert min(len(job.runs) for job in cluster.jobs) > 2
    runs = load("results", "s").set_index("seed")
    assert set(runs["metrics_found"].dropna()) == {0}
    folders = {folder.name: (folder / "seed").read_text() for folder in tmp_path.glob("results/_runs/*/")}
    assert folders == {f"{runs['run_id'][seed]}.0": str(seed) for seed in range(1, 40, 3)}

    launch("s.yaml")
    assert load("results", "s").set_index("seed")["metrics_found"][1] == 1
