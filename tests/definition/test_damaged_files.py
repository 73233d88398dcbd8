from tests.definition.mutations import try_seed


def test_a_damaged_flow_is_refused_with_its_problems_or_else_compiles():
    assert {try_seed(seed) for seed in range(200)} == {True, False}
