import pytest

from orchestrator import LoadFailed

SAYS_ITS_CONTEXT = """
    import json, os

    def load(weights_dir):
        print(json.loads(os.environ["BLINDEVAL_PROGRAM"])["memory_mib"])
        raise MemoryError
"""


def test_slots_with_ids_of_their_own_rehearse_and_run(new_world):
    world = new_world(ids=True).launch()
    assert world.owner.rehearse().outcome == world.evaluator.rehearse().outcome == "completed"
    assert world.evaluate().outcome == "completed"


def test_a_failed_load_gives_the_log_and_cause_of_the_models_slot(new_world):
    world = new_world(ids=True, budgets={"reloads": 1}).use_programs(model=SAYS_ITS_CONTEXT)
    with pytest.raises(LoadFailed) as failure:
        world.through("approve").owner.collect()
    assert failure.value.cause == "out_of_memory"
    assert failure.value.log.read_text().startswith("16384\n")
