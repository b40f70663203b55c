from helpers import smoke


def test_a_long_fit_on_few_pairs_keeps_the_weights_from_before_overfitting():
    settings = {"problem.pairs": 200, "method.fresh_noise": False, "method.examples": 500_000}
    record = smoke("gaussian", "direct", settings | {"method.width": 64, "method.depth": 1})
    assert record["metrics"]["mean_error"] < 0.7
    assert record["fresh_noise"] is False


def test_a_wall_clock_budget_replaces_the_examples():
    record = smoke("gaussian", "direct", {"method.seconds": 0.3, "method.examples": 10**12})
    assert 0 < record["counts"]["train"]["network_evaluations"] < 10**9


def test_the_budget_is_in_examples_and_counts_follow_it():
    once, twice = (smoke("gaussian", "csgm", {"method.effort": effort}) for effort in (1, 2))
    assert once["counts"]["train"]["network_evaluations"] == 16_000
    assert twice["counts"]["train"]["flops"] == 2 * once["counts"]["train"]["flops"]
    assert once["counts"]["sample"]["network_evaluations"] == 16 * (64 * 6 + 1)
    assert once["fresh_noise"] is True
