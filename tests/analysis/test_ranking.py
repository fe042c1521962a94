import operator
import random

import pytest

from catsweep.analysis.ranking import Score, front


@pytest.mark.parametrize("objectives", [1, 2, 3, 4])
def test_the_front_is_the_feasible_points_that_none_dominates(objectives):
    rng = random.Random(objectives)
    for _ in range(100):
        points = [tuple(rng.choices([-1.0, -0.0, 0.0, 1.0, 2.0], k=objectives)) for _ in range(rng.randrange(30))]
        scores = [Score(p, p, (rng.choice([-1, 0, 1]),)) if rng.random() < 0.9 else None for p in points]
        feasible = {i: score.losses for i, score in enumerate(scores) if score and score.feasible}
        expected = [
            i for i, p in feasible.items() if not any(q != p and all(map(operator.le, q, p)) for q in feasible.values())
        ]
        assert front(scores) == sorted(expected, key=feasible.get)
